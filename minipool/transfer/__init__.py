"""File transfer and checkpoint storage: the file server on the head, and each node's mover."""
