"""The master, which keeps a host's daemons running."""
