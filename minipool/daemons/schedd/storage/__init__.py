"""The schedd's I/O: the queue's database, user logs and jobs' files."""
