"""A whole pool in one process: the daemons' real cores on a virtual clock, network and disk.

Everything follows from a seed, so a failure replays exactly. See docs/guarantees.md.
"""
