"""`fleet doctor`: tries every step from login to trial on each host, and measures the host's noise."""
