#!/usr/bin/env python3
"""Pi as the integral of 4 / (1 + x^2) from 0 to 1, shared among MPI ranks."""

import math
import os
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
intervals = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000

midpoints = ((i + 0.5) / intervals for i in range(world.rank, intervals, world.size))
share = math.fsum(4 / (1 + x * x) for x in midpoints) / intervals
pi = world.reduce(share)
machines = world.gather(os.environ.get("MINIPOOL_MACHINE", MPI.Get_processor_name()))

if world.rank == 0:
    for rank, machine in enumerate(machines):
        print(f"rank {rank} of {world.size} on {machine}")
    print(f"pi is approximately {pi:.16f}, error {abs(pi - math.pi):.1e}")
