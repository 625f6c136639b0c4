#!/usr/bin/env python3
"""Prints one slice of the integral of 4 / (1 + x^2) from 0 to 1: `slice.py PART PARTS`."""

import sys

STEPS = 30_000

part, parts = map(int, sys.argv[1:])
print(sum(4 / (1 + ((i + 0.5) / STEPS) ** 2) for i in range(part, STEPS, parts)) / STEPS)
