"""condor_wait, which follows a user log and needs no pool."""

import re
import sys
import time
from collections.abc import Iterator
from typing import BinaryIO

from minipool.compat.flags import Arguments
from minipool.errors import MinipoolError
from minipool.protocol.ids import JobId

_FLAGS = {
    "w|ait SECONDS": "Give up after so long",
    "n|um,number N": "Wait only until N jobs have ended",
    "s|tatus": "Say when each job is submitted, starts and ends",
    "e|cho": "Print each event",
}
LONGEST_PAUSE_SECONDS = 0.1
MAX_LINE_BYTES = 2**16
_HEADER = re.compile(rb"(\d{3}) \((\d{1,10})\.(\d{1,10})\.(\d{1,10})\) ")
_XML_NUMBERS = [
    re.compile(rb'<a n="%b"><i>(\d{1,10})</i>' % name)
    for name in (b"EventTypeNumber", b"Cluster", b"Proc", b"Subproc")
]
_SUBMITTED, _ENDINGS = 0, (5, 9)
_NEWS = {0: "submitted", 1: "executing", 5: "completed", 9: "aborted", 12: "held", 13: "released"}


def wait(words: list[str]) -> int:
    arguments = Arguments(words, "condor_wait [flags] LOG [ID]", _FLAGS)
    if len(arguments.positional) not in (1, 2):
        raise MinipoolError("Give a user log, and at most one job id: condor_wait LOG [ID]")
    path, *named = arguments.positional
    seconds, enough = arguments.integer("wait"), arguments.integer("num", 1)
    deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
    tally = _Tally(JobId.parse(named[0]) if named else None, arguments)
    pause = 0.005
    with open(path, "rb") as log:
        for caught_up in tally.follow(log):
            if len(tally.ended) >= enough if enough else tally.ended and not tally.waiting:
                print(f"Specified number of jobs ({enough}) done." if enough else "All jobs done.")
                return 0
            if caught_up and not tally.ended and not tally.waiting and not enough:
                subject = f"job {named[0]}" if named else "any job"
                raise MinipoolError(f"{path} does not mention {subject}.")
            if time.monotonic() >= deadline:
                break
            time.sleep(pause := min(pause * 2, LONGEST_PAUSE_SECONDS))
    print("Time expired.")
    return 1


class _Tally:
    def __init__(self, wanted: JobId | None, arguments: Arguments) -> None:
        self.waiting: set[JobId] = set()
        self.ended: set[JobId] = set()
        self._wanted = wanted
        self._status, self._echo = "status" in arguments, "echo" in arguments

    def follow(self, log: BinaryIO) -> Iterator[bool]:
        """Counts whole events, and yields at each end of the file whether none is half written."""
        event: list[bytes] = []
        line = b""
        while True:
            while (line := line + log.readline(MAX_LINE_BYTES)).endswith(b"\n"):
                event.append(line)
                if line.rstrip() in (b"...", b"</c>"):
                    self._count(b"".join(event))
                    event.clear()
                line = b""
            begun = b"".join(event).lstrip()
            is_event = not event or _HEADER.match(begun) or begun.startswith(b"<c>")
            if len(line) >= MAX_LINE_BYTES or not is_event:
                raise MinipoolError(f"{log.name} is not a user log; name the job's `log` file.")
            sys.stdout.flush()
            yield not event and not line

    def _count(self, event: bytes) -> None:
        if header := _HEADER.match(event.lstrip()):
            numbers = list(header.groups())
        else:
            numbers = [found[1] for each in _XML_NUMBERS if (found := each.search(event))]
        if len(numbers) < len(_XML_NUMBERS):
            return
        number, cluster, proc, node = map(int, numbers)
        job = JobId(cluster, proc)
        if self._wanted not in (None, job, JobId(cluster)):
            return
        if number == _SUBMITTED:  # a log may outlive its pool, and the ids then come round again
            self.waiting.add(job)
            self.ended.discard(job)
        elif number in _ENDINGS:
            self.waiting.discard(job)
            self.ended.add(job)
        if self._echo:
            print(event.decode(errors="replace"), end="")
        if self._status and number in _NEWS:
            print(f"{job}.{node} {_NEWS[number]}")
