"""Jobs' control groups: caps on memory and processes, a share of the CPUs, and a list of members.

What cannot be had on a host is found by a trial, and advertised. After that, a write that fails
raises OSError.
"""

import contextlib
import glob
import itertools
import os
from collections.abc import Callable, Iterable

from minipool.daemons.starter.loop import Loop, log
from minipool.daemons.starter.process.cgroup_parents import Folder, find_parent, prepare_parent
from minipool.protocol.isolation import Isolation
from minipool.protocol.starter import LimitsProbed

LIMITS = {"memory": "memory", "pids": "processes", "cpu": "cpu"}  # by controller
MAX_SPARE_BYTES = 16 * 1024 * 1024  # files that a job left in memory would count against the next
MAX_SPARE_PEAK_BYTES = 64 * 1024 * 1024  # a higher one would hide the next job's
MAX_PIDS = 4 * 1024 * 1024
REMOVAL_TRIES = 20
_TRIAL = Isolation(memory_limit_kb=1 << 20, cpu_weight=100, max_processes=100)


class Cgroup:
    """One group, which under version 1 has a folder for each controller."""

    def __init__(self, folders: dict[str, Folder]) -> None:
        self._by_controller = folders
        self._folders = list(dict.fromkeys(folders.values()))
        self._memory_limit = self._peak = 0
        self.has_had_guests = False
        self.excused_kills = 0  # so many `kills` were of guests
        self._readers: dict[str, int] = {}  # kept open, since each job's end reads them

    def make(self, isolation: Isolation) -> None:
        for folder in self._folders:
            os.mkdir(folder.path)
        self.limit_memory(isolation.memory_limit_kb)
        if isolation.max_processes and (pids := self._by_controller.get("pids")):
            pids.write("pids.max", min(isolation.max_processes, MAX_PIDS))
        if (weight := isolation.cpu_weight) and (cpu := self._by_controller.get("cpu")):
            if cpu.version == 1:
                cpu.write("cpu.shares", min(weight * 1024 // 100, 262_144))
            else:
                cpu.write("cpu.weight", min(weight, 10_000))

    def limit_memory(self, kilobytes: int) -> None:
        """Caps memory and swap together. 0 lifts the cap."""
        memory = self._by_controller.get("memory")
        if memory is None or kilobytes * 1024 == self._memory_limit:
            return
        if memory.version == 2:
            memory.write("memory.max", kilobytes * 1024 or "max")
            if memory.has("memory.swap.max"):
                memory.write("memory.swap.max", 0 if kilobytes else "max")
        elif memory.has("memory.memsw.limit_in_bytes"):
            names = ["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"]
            rises = not kilobytes or 0 < self._memory_limit < kilobytes * 1024
            for name in reversed(names) if rises else names:  # the first may not be the higher
                memory.write(name, kilobytes * 1024 or -1)
        else:
            memory.write("memory.limit_in_bytes", kilobytes * 1024 or -1)
            memory.write("memory.swappiness", 0)
        self._memory_limit = kilobytes * 1024

    def enter(self) -> None:
        """Moves the calling process in. It must have one thread."""
        for folder in self._folders:
            # Moving a thread, unlike a process, does not wait milliseconds for the kernel.
            folder.write("tasks" if folder.version == 1 else "cgroup.procs", 0)

    def pids(self) -> set[int]:
        return set(map(int, self._folders[0].words("cgroup.procs"))) - {0}

    def stop_forks(self) -> None:
        """Lets no member fork again, so that killing them comes to an end."""
        if (pids := self._by_controller.get("pids")) and pids.has("pids.max"):
            pids.write("pids.max", 0)

    def ran_out_of_memory(self) -> bool:
        """Whether the kernel has killed a member at this group's cap, and not at the host's."""
        if not self._memory_limit:
            return False
        memory = self._by_controller["memory"]
        counts = self._memory_events()
        if int(counts.get(b"oom_kill", 0)) <= self.excused_kills:
            return False
        if memory.version == 2:
            return counts[b"oom"] != b"0"
        names = ("memory.max_usage_in_bytes", "memory.memsw.max_usage_in_bytes")
        return any(int(n) > 0.9 * self._memory_limit for name in names for n in memory.words(name))

    def kills(self) -> int:
        """How many members the kernel has killed for memory."""
        return int(self._memory_events().get(b"oom_kill", 0))

    def take_peak(self, file_bytes: int) -> int:
        """The most bytes that the job which has just ended held at once, or 0 if unknown.

        The kernel's peak sees what samples miss, but counts cached files, which no job needs room
        for. They are what is still charged, or if some were deleted, what it read and wrote.
        """
        if (memory := self._by_controller.get("memory")) is None:
            return 0
        names = {1: ("max_usage_in_bytes", "usage_in_bytes"), 2: ("peak", "current")}
        try:
            peak, left = (int(*memory.words(f"memory.{name}")) for name in names[memory.version])
            stat = memory.words("memory.stat")
            shared = int(stat[stat.index("shmem") + 1])
        except (OSError, ValueError):
            return 0
        earlier, self._peak = self._peak, peak
        if peak <= earlier or self.has_had_guests:  # before Linux 5.19, version 2 has no peak
            return 0
        return max(0, peak - max(left - shared, file_bytes))

    def is_reusable(self) -> bool:
        """Whether its last job has left nothing that the next could be blamed for."""
        if self._peak > MAX_SPARE_PEAK_BYTES:
            return False
        if not self._memory_limit:
            return True
        version = self._by_controller["memory"].version
        used = self._read("memory.usage_in_bytes" if version == 1 else "memory.current")
        return bool(used) and int(used) <= MAX_SPARE_BYTES and not self.ran_out_of_memory()

    def remove(self) -> bool:
        """False while the kernel still holds it."""
        while self._readers:
            os.close(self._readers.popitem()[1])
        for folder in self._folders:
            for group, _, _ in os.walk(folder.path, topdown=False):  # a job may have made its own
                with contextlib.suppress(OSError):
                    os.rmdir(group)
        return not any(os.path.exists(folder.path) for folder in self._folders)

    def _memory_events(self) -> dict[bytes, bytes]:
        version = self._by_controller["memory"].version
        words = self._read("memory.oom_control" if version == 1 else "memory.events").split()
        return dict(zip(words[::2], words[1::2], strict=True))

    def _read(self, name: str) -> bytes:
        try:
            if name not in self._readers:
                path = f"{self._by_controller['memory'].path}/{name}"
                self._readers[name] = os.open(path, os.O_RDONLY)
            return os.pread(self._readers[name], 512, 0)
        except OSError as error:  # someone has taken the controller away
            log(f"Cannot read a job's {name}: {error}")
            return b""


class GuestCgroup(Cgroup):
    """Another's group, for processes that share its limits but may not kill or change it."""

    def __init__(self, host: Cgroup) -> None:
        super().__init__({})
        self._host = host
        host.has_had_guests = True

    def enter(self) -> None:
        self._host.enter()
        with open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")  # at the group's cap, the kernel kills these first

    def pids(self) -> set[int]:
        return set()

    def is_reusable(self) -> bool:
        return False


def find_cgroups(prefix: str) -> list[Cgroup]:
    found: dict[str, dict[str, Folder]] = {}
    for controller in LIMITS:
        with contextlib.suppress(OSError):
            parent = find_parent(controller)
            for name in glob.glob(f"{prefix}*", root_dir=parent.path):
                found.setdefault(name, {})[controller] = parent.child(name)
    return list(map(Cgroup, found.values()))


class Cgroups:
    """Makes and removes a starter's groups, with the controllers that work on this host."""

    on_probed: Callable[[LimitsProbed], None] | None = None

    def __init__(self, loop: Loop, prefix: str) -> None:
        self._loop = loop
        self._names = (f"{prefix}{number}" for number in itertools.count(1))
        self._parents: dict[str, Folder] = {}
        self._probed: LimitsProbed | None = None

    def probe(self) -> None:
        """Tries each controller afresh."""
        self._parents, problems = {}, dict[str, None]()
        for controller in LIMITS:
            try:
                parent = prepare_parent(controller)
                self._make([(controller, parent)], _TRIAL).remove()
                self._parents[controller] = parent
            except OSError as error:
                problems[_describe(error)] = None
        problem = "; ".join(problems)
        probed = LimitsProbed([LIMITS[name] for name in self._parents], problem or None)
        if problem and probed != self._probed:
            log(f"Not every limit is enforced: {problem}")
        self._probed = probed
        if self.on_probed is not None:
            self.on_probed(probed)

    def make(self, isolation: Isolation) -> Cgroup | None:
        """A group with these limits, or None where there are no cgroups. Raises OSError."""
        if not isolation.cgroups:
            return None
        if self._probed is None:
            self.probe()
        try:
            return self._make(self._parents.items(), isolation) if self._parents else None
        except OSError:
            self.probe()  # which enables again a controller that systemd has disabled
            return self._make(self._parents.items(), isolation) if self._parents else None

    def remove(self, cgroup: Cgroup, tries: int = REMOVAL_TRIES) -> None:
        if not cgroup.remove() and tries:
            self._loop.after(0.1, lambda: self.remove(cgroup, tries - 1))

    def _make(self, parents: Iterable[tuple[str, Folder]], isolation: Isolation) -> Cgroup:
        name = next(self._names)
        cgroup = Cgroup({controller: parent.child(name) for controller, parent in parents})
        try:
            cgroup.make(isolation)
        except OSError:
            cgroup.remove()
            raise
        return cgroup


def _describe(error: OSError) -> str:
    if isinstance(error, PermissionError):
        return "the pool's account may not make cgroups"
    return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
