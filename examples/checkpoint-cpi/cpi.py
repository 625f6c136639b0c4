#!/usr/bin/env python3
"""Pi by the midpoint rule, slowly enough to interrupt: cpi.py [STEPS [POINTS_PER_STEP]].

However often the job is evicted, the result is the same to the last bit.
"""

import sys

from mpi4py import MPI

from minipool.checkpoint import Checkpointer

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
points = int(sys.argv[2]) if len(sys.argv) > 2 else 100_000
world = MPI.COMM_WORLD
width = 1.0 / (steps * points)

with Checkpointer(0.0) as job:
    if job.restored and world.rank == 0:
        print(f"resumed at step {job.steps_done} of {steps}", flush=True)
    for step in job.steps(steps):
        mine = range(step * points + world.rank, (step + 1) * points, world.size)
        job.state += sum(4.0 / (1.0 + ((i + 0.5) * width) ** 2) for i in mine)

# MPI may add in any order, which would change the last bits.
parts = world.gather(job.state)
if world.rank == 0:
    pi = sum(parts) * width
    print(f"pi is {pi!r} ({pi.hex()}), from {world.size} ranks")
