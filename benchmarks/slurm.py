"""A private Slurm of 4 nodes with 4 CPUs each, tuned to start jobs as soon as it can."""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.measure import command

CONFIGURATION = """
ClusterName=bench
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=n[1-4] NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-17004] CPUs=4
PartitionName=p Nodes=ALL Default=YES State=UP
"""
PATIENCE_SECONDS = 120


def is_available() -> bool:
    return os.geteuid() == 0 and all(map(shutil.which, ("munged", "slurmctld", "slurmd")))


def run_gangs(count: int, ranks: int, argv: list[str]) -> None:
    line = ["srun", "--quiet", "--mpi=pmi2", f"--ntasks={ranks}", *argv]
    with ThreadPoolExecutor(count) as threads:
        _check(threads.map(lambda _: command(*line), range(count)), ranks)


def batch_gangs(count: int, ranks: int, argv: list[str]) -> None:
    """`sbatch --wait` adds seconds, so the queue is polled."""
    line = f"srun --mpi=pmi2 {shlex.join(argv)}"
    outputs = [Path(f"slurm.{number}.out") for number in range(count)]
    for output in outputs:
        command("sbatch", "--ntasks", ranks, "--output", output, "--wrap", line)
    _await(lambda: not command("squeue", "--noheader"))
    _check((output.read_text() for output in outputs), ranks)


def _check(outputs: Iterable[str], ranks: int) -> None:
    if not all(f"of {ranks}" in output for output in outputs):
        raise RuntimeError("Slurm's gangs did not run as one communicator")


@contextmanager
def running() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as daemons:

        def start(*argv: object) -> None:
            daemon = subprocess.Popen(list(map(str, argv)), stderr=subprocess.DEVNULL)
            daemons.callback(daemon.wait)
            daemons.callback(daemon.terminate)

        folder, host = Path(name), socket.gethostname().partition(".")[0]
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=host))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key-file").write_bytes(os.urandom(128))
        files = ("key-file", "socket", "pid-file", "seed-file")
        start("munged", "--foreground", "--force", *(f"--{f}={folder}/munge.{f}" for f in files))
        _await((folder / "munge.socket").exists)
        start("slurmctld", "-D", "-c")
        for node in ("n1", "n2", "n3", "n4"):
            (folder / node).mkdir()
            start("slurmd", "-D", "-N", node)
        _await(
            lambda: command("sinfo", "--noheader", "--format=%D", "--states=idle").strip() == "4"
        )
        yield


def _await(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("Slurm did not get there")
        time.sleep(0.05)
