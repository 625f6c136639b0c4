#!/usr/bin/env python3
"""Counts the primes below a limit, and checkpoints itself as HTCondor's manual describes.

Every few seconds, and at SIGTERM, it writes its place to a file and exits with code 85. The pool
stores that file and starts the program again.
"""

import math
import os
import signal
import sys
import time

PLACE = "primes.place"
limit, seconds = int(sys.argv[1]), float(sys.argv[2])
save_at = time.monotonic() + seconds


def save_soon(*_):
    global save_at
    save_at = 0


signal.signal(signal.SIGTERM, save_soon)
number, found = 2, 0
if os.path.exists(PLACE):
    with open(PLACE) as file:
        number, found = map(int, file.read().split())
    print(f"resumed at {number}", flush=True)

while number < limit:
    found += all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
    number += 1
    if time.monotonic() >= save_at:
        with open(PLACE, "w") as file:
            file.write(f"{number} {found}\n")
        sys.exit(85)
print(f"{found} primes below {limit}")
