"""`python -m minipool.executor.warm_parent [mpi]`: forks processes that are ready to run a call.

A starter keeps one for each account, interpreter and environment
(minipool.daemons.starter.process.warm). It loads only what every call needs, never a user's module.
Each socket that it is handed goes to a spare, which becomes the starter's own child, says so, and
waits there to be made into one job's process.
"""

import gc
import json
import os
import resource
import socket
import sys
import time

from minipool.executor import call

MAX_ORDER_BYTES = 128 * 1024
MAX_STREAMS = 4


def _fork_spares() -> socket.socket:
    """Forks a spare process whenever one is ordered. Returns only in a spare."""
    with socket.socket(fileno=int(os.environ["MINIPOOL_CONTROL_FD"])) as control:
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            if middle := os.fork():
                os.close(descriptors[0])
                os.waitpid(middle, 0)
                continue
            middle = os.getpid()
            if os.fork():
                os._exit(0)
            os.setsid()
            while os.getppid() == middle:
                time.sleep(0.0005)
            return socket.socket(fileno=descriptors[0])
    os._exit(0)


def _become_job(line: socket.socket) -> list[str]:
    """Waits in a spare for a job, and takes on its setting. Returns the call's arguments."""
    with line:
        line.send(b"\0")
        data, descriptors, _, _ = socket.recv_fds(line, MAX_ORDER_BYTES, MAX_STREAMS)
    if not data:
        os._exit(0)
    order = json.loads(data)
    resource.setrlimit(order["limit"], order["tag"])
    os.chdir(order["directory"])
    for number, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    for name in os.environ.keys() - order["environment"].keys():
        del os.environ[name]
    os.environ.update(order["environment"])
    os.environ.update(zip(order["passed"], map(str, descriptors[3:]), strict=True))
    arguments: list[str] = order["arguments"]
    return arguments


def main(mpi: str = "") -> int:
    if mpi:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
        from mpi4py.util import pkl5  # noqa: F401
    gc.freeze()
    sys.argv[1:] = _become_job(_fork_spares())
    if mpi:
        MPI.Init_thread()
    return call.main(*sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
