"""The processes that form a pool. Each is a core that does no I/O, under a thin shell."""
