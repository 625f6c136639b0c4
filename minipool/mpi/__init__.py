"""Launching MPI programs: the PMI server, links within a gang, and what each MPI needs."""
