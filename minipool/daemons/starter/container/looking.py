"""Looks at files as a job sees them: with its rights, and inside its container if it has one."""

import marshal
import os
import select
import signal
import sys
from collections.abc import Callable
from typing import TypeVar, cast

from minipool.daemons.starter.process import entrance, isolation
from minipool.daemons.starter.process.spawn import CannotStart, Launch, fork_detached
from minipool.mpi import binaries, flavor
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Fault
from minipool.protocol.isolation import Isolation
from minipool.system.rights import rights_of

LOOK_SECONDS = 10.0  # the job's owner can stall the image's file system

Found = TypeVar("Found")


def as_job(launch: Launch, look: Callable[[], Found], reads_programs: bool = False) -> Found:
    """What `look` returns, which must be of built-in types. Raises CannotStart.

    In a container it runs in a fork, so it can change nothing, and it can import nothing.
    """
    if launch.container is None:
        with rights_of(launch.account):
            return look()
    if reads_programs:
        binaries.read_links(sys.executable)  # this loads its library, while that can be done
    # A file takes an answer of any size without a reader. The pipe only tells of the fork's end.
    with open(os.memfd_create("answer"), "w+b", buffering=0) as answer:
        ended, held = os.pipe()
        if (pid := fork_detached([answer.fileno(), held])) == 0:
            try:
                sys.meta_path.clear()  # a module would come from the image
                isolation.enter(Isolation(launch.account), cgroup=None)
                entrance.enter(launch.container, launch.container.directory)
                answer.write(marshal.dumps((look(), None)))  # type: ignore[arg-type]
            except Exception as error:
                answer.write(marshal.dumps((None, str(error))))
            finally:
                os._exit(0)
        os.close(held)
        with open(ended, "rb") as pipe:
            waiting = select.poll()
            waiting.register(pipe, select.POLLIN)
            if not waiting.poll(1000 * LOOK_SECONDS):
                os.kill(pid, signal.SIGKILL)  # the starter's loop reaps it either way
        answer.seek(0)
        data = answer.read()
    found, problem = marshal.loads(data) if data else (None, "its files do not answer")
    if problem is not None:
        raise CannotStart(Fault(Hold.CANNOT_START, 0, f"Cannot enter the container: {problem}"))
    return cast(Found, found)


def find_program(launch: Launch, name: str) -> str:
    return as_job(launch, lambda: flavor.find_program(name, launch.directory, launch.environment))
