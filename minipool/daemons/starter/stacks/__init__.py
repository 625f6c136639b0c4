"""`why` on a running job: how its ranks stand, and where its Python processes are."""
