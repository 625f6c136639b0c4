"""What every daemon stands on: `core` has links and timers without I/O, and `net` the sockets."""
