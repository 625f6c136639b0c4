"""A node's GPUs: finding them, giving them to claims, and measuring their use.

Only `nvidia` does I/O. The rest is part of the startd's core.
"""
