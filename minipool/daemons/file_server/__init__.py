"""The file server: it sends and receives the files and streams of jobs on other hosts."""
