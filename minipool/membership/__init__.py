"""A host's place in a pool: starting and stopping it, tokens, joining, users, and Slurm nodes."""
