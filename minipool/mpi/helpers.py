"""Programs that run inside a job and ask its starter to launch something.

`mpiexec` is behind `minipool mpiexec`. Run as a module, this is Open MPI's launch agent
(`agent HOST COMMAND...`), or the stand-in for one of its ranks (`rank`) or for a process that a
rank has spawned (`child COMMAND...`).
"""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

import msgspec

from minipool.errors import MinipoolError
from minipool.mpi import messages
from minipool.system.job_client import LAUNCH_TOPIC, ChannelClosed, JobClient

WORLD_VARIABLE = "MINIPOOL_WORLD"
HOST_PREFIX = "minipool-node-"
OPEN_MPI_PREFIXES = ("OMPI_", "PMIX_", "PRTE_", "ORTE_", "OPAL_")
FORWARDED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

_decode = msgspec.msgpack.Decoder(messages.ToHelper).decode


def _connect(descriptor: int | None = None) -> JobClient:
    try:
        client = JobClient.from_environment(descriptor)
    except OSError as error:
        raise MinipoolError(f"Cannot reach this job's starter: {error}") from None
    if client is None:
        raise MinipoolError(
            "minipool mpiexec works only inside a job. "
            "To start an MPI job from here, use: minipool run -n RANKS -- COMMAND"
        )
    return client


def _send(client: JobClient, request: messages.FromHelper) -> None:
    try:
        payload = msgspec.msgpack.encode(request)
    except UnicodeEncodeError as error:
        raise MinipoolError(f"{error.object!r} is not UTF-8 text, so it cannot be sent.") from None
    held = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED_SIGNALS)  # their handlers send too
    try:
        client.send(LAUNCH_TOPIC, payload)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, held)


def _answers(client: JobClient) -> Iterator[messages.ToHelper]:
    with contextlib.suppress(ChannelClosed):
        while True:
            for topic, payload in client.receive(None):
                if topic == LAUNCH_TOPIC:
                    yield _decode(payload)


def mpiexec(argv: list[str], count: int | None, cpus: int, collective: bool) -> int:
    """Launches ranks, relays their output and our stdin, and returns their exit code."""
    client = _connect(0 if sys.stdin else None)
    _send(client, messages.Mpiexec(argv, os.getcwd(), dict(os.environ), count, cpus, collective))
    for number in FORWARDED_SIGNALS:
        signal.signal(number, lambda got, _: _send(client, messages.SignalWorld(0, got)))
    for answer in _answers(client):
        if isinstance(answer, messages.EndWorld):
            if answer.complaint:
                print(f"minipool mpiexec: {answer.complaint}", file=sys.stderr)
            return answer.code
        assert isinstance(answer, messages.Output)
        stream = (sys.stdout if answer.descriptor == 1 else sys.stderr).buffer
        stream.write(answer.data)
        stream.flush()
        _send(client, messages.OutputTaken(answer.world, answer.node, len(answer.data)))
    raise MinipoolError("The job's starter closed the connection before the ranks had ended.")


def _agent(words: list[str]) -> int:
    while not words[0].startswith(HOST_PREFIX):  # options meant for ssh
        del words[0]
    node = int(words[0].removeprefix(HOST_PREFIX))
    world = int(os.environ[WORLD_VARIABLE])
    _send(_connect(), messages.StartDaemon(world, node, " ".join(words[1:])))
    return 0


def _stand_in(command: list[str]) -> int:
    client = _connect()
    variables = {n: value for n, value in os.environ.items() if n.startswith(OPEN_MPI_PREFIXES)}
    world, rank = int(os.environ[WORLD_VARIABLE]), int(variables["OMPI_COMM_WORLD_RANK"])
    if command:
        program = messages.Program(list(map(os.fsencode, command)), 1, os.getcwdb(), b"")
        group, size = variables["PMIX_NAMESPACE"], int(variables["OMPI_COMM_WORLD_SIZE"])
        stand_in = messages.StandIn(group, size, variables)
        _send(client, messages.StartChild(world, rank, program, stand_in))
    else:
        _send(client, messages.StartRank(world, rank, variables))
    return 0 if next(_answers(client), None) else 1


if __name__ == "__main__":
    sys.exit((_agent if sys.argv[1] == "agent" else _stand_in)(sys.argv[2:]))
