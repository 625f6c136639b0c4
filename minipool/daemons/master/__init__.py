"""The master, which keeps a host's daemons running, and how a pool is started and stopped."""
