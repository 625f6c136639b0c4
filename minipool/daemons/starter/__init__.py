"""The starter: one small process for each startd, which spawns, watches and ends its jobs."""
