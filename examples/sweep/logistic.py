#!/usr/bin/env python3
"""The Lyapunov exponent of the logistic map at one growth rate. Above zero, it is chaotic."""

import math
import sys

STEPS = 100_000

rate, x, total = float(sys.argv[1]), 0.3, 0.0
for _ in range(STEPS):
    x = rate * x * (1 - x)
    total += math.log(abs(rate * (1 - 2 * x)))
print(f"rate {rate}: exponent {total / STEPS:+.3f}")
