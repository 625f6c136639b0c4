"""ZeroMQ, CURVE and the event loop: the I/O that every daemon and client shares."""
