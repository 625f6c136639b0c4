"""Adds the squares of 2 and 3. With the first argument `broken`, one step fails."""

import sys

from toil.common import Toil
from toil.job import Job

SIZE = {"memory": "500M", "disk": "10M", "cores": 1}


def square(n):
    return n * n


def plan(job, numbers):
    squares = [job.addChildFn(square, n, **SIZE).rv() for n in numbers]
    return job.addFollowOnFn(total, squares, **SIZE).rv()


def total(squares):
    return sum(squares)


if __name__ == "__main__":
    numbers = ["two"] if sys.argv.pop(1) == "broken" else [2, 3]
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args()) as toil:
        print(toil.start(Job.wrapJobFn(plan, numbers, **SIZE)))
