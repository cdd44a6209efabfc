"""A team's store: a folder, a bucket or a folder on a host, which holds an archive for each state of each run."""
