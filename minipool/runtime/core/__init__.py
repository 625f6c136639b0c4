"""What every daemon's core stands on. No I/O: a shell or the simulator supplies that."""
