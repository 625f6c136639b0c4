"""The mover: it copies files into and out of the sandboxes of one node."""
