"""One node's part in an MPI or parallel job."""
