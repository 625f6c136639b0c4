"""The startd: one node's slots, policy, claims and runs. It decides; its starter and mover do.

`__main__` and `system` are the shell. Everything else is the core, and does no I/O.
"""
