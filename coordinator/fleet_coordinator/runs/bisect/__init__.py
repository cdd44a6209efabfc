"""`fleet bisect`: measures the versions between a good one and a bad one."""
