"""How a job's ad spells its command line, environment and files, for client and node alike."""
