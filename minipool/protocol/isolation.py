"""The conditions under which a job's processes run, and how they are read from its ad.

To add one, give it a field and a line in `for_job`, and put it in force in
`minipool.daemons.starter.process.isolation.enter`. Every launch then applies it.
"""

from typing import Protocol

from minipool.protocol.ids import Account
from minipool.protocol.message import Record

NICE_USER_NICENESS = 19


class JobAd(Protocol):
    def evaluate(self, name: str, /) -> object: ...

    def boolean(self, name: str, /) -> bool: ...


class Isolation(Record, frozen=True):  # type: ignore[misc]  # msgspec allows it
    """Holds for every process of a run. Each default leaves things as the starter has them."""

    account: Account | None = None  # any other than its own needs a root starter
    cgroups: bool = True  # whether the job may be put in a cgroup
    memory_limit_kb: int = 0  # a hard cap, where a cgroup can be had
    umask: int | None = None
    niceness: int = 0
    cores: int = 0  # how many CPUs of its own it is to have
    cpus: tuple[int, ...] = ()  # those CPUs, which the starter chooses
    passwd_entry: str = ""  # for an account that the host does not know
    cpu_weight: int = 0  # its cgroup's share of busy CPUs; 100 for each that it asked for
    max_processes: int = 0  # in its cgroup, threads included

    @classmethod
    def for_job(
        cls,
        job: JobAd,
        account: Account | None,
        cgroups: bool,
        memory_limit_kb: int,
        cores: int = 0,
        passwd_entry: str = "",
        requested_cpus: int = 0,
        max_processes: int = 0,
    ) -> "Isolation":
        """The node decides the arguments, and the job the rest."""
        umask = job.evaluate("JobUmask")
        is_nice = job.boolean("NiceUser")
        return cls(
            account,
            cgroups,
            memory_limit_kb if cgroups else 0,
            umask=umask & 0o777 if type(umask) is int else None,
            niceness=NICE_USER_NICENESS if is_nice else 0,
            cores=cores,
            passwd_entry=passwd_entry,
            # Niceness counts only among the processes of one cgroup.
            cpu_weight=requested_cpus * (1 if is_nice else 100),
            max_processes=max_processes,
        )
