"""What the daemons and clients say to one another: typed messages, ids and codes. No I/O."""
