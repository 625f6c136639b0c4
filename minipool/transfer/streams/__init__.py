"""Byte streams between a client and the nodes of its job.

    client ── Unix socket ─────────────────────────────────────────────── starter   (on the head)
    client ── CURVE ── file server (`relay`) ── CURVE ── mover (`bridge`) ── starter   (otherwise)

The two ends speak `channel`. What lies between them only forwards packets, and may lose any.
"""
