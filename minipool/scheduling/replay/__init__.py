"""Replays a workload through the pool's own scheduling code, for `minipool simulate`."""
