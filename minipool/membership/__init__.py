"""A pool of several hosts and users: tokens, joining, keys, and nodes grown from Slurm."""
