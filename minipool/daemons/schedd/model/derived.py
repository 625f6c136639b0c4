"""Attributes that follow from a job's others.

They are worked out when an ad is read, so that a job which runs once costs no more to run or to
keep in history. One that stays in the queue has them stored, for matchmaking to read.
"""

from minipool.protocol import attributes
from minipool.protocol.codes import Status
from minipool.protocol.message import Ad

KEYS = attributes.keys("derived")


def attributes_of(changes: Ad, submitted: float) -> Ad:
    """The derived attributes of a job with these changes."""
    get = changes.get
    if (attempts := get("NumShadowStarts")) is None:
        return {}
    found: Ad = {"NumJobMatches": attempts, "ExitStatus": get("ExitCode") or get("ExitSignal") or 0}
    # Its owner may have edited any of these times.
    if type(first := get("JobStartDate")) is int:
        found["InitialWaitDuration"] = max(0, first - int(submitted))
    if type(began := get("JobCurrentStartDate")) is int:
        found["LastMatchTime"] = began
        if type(executing := get("JobCurrentStartExecutingDate")) is int and executing >= began:
            found["ActivationSetupDuration"] = executing - began
    if seconds := get("RemoteWallClockTime"):
        cpu = get("CumulativeRemoteUserCpu", 0.0) + get("CumulativeRemoteSysCpu", 0.0)
        found["CpusUsage"] = round(cpu / seconds, 3)
    elif seconds is not None:
        found["CpusUsage"] = 0.0
    ran_once = attempts == 1 and get("RemoteHost") is None
    if type(last := seconds if ran_once else get("LastRemoteWallClockTime")) is float:
        found["LastRemoteWallClockTime"], found["ActivationDuration"] = last, int(last)
        if get("JobStatus") == Status.COMPLETED:
            found["CommittedTime"] = int(last)
    return found
