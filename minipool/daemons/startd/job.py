"""What a job's ad asks of the node that runs it."""

from signal import NSIG, Signals

from minipool.languages.classad import ClassAd
from minipool.protocol.codes import Hold, Universe
from minipool.protocol.execution import Exit, Fault, Usage

MEMORY_SUBCODE = 102
# HTCondor rounds every request up to this, so working files ask for less than they use.
LEAST_MEMORY_LIMIT_MB = 128


def is_standard(job: ClassAd) -> bool:
    return bool(job.get("JobUniverse") == Universe.STANDARD)


def soft_signal(job: ClassAd, *attributes: str) -> int:
    """The first of `attributes`, then KillSig, that names a signal; or else SIGTERM."""
    for attribute in (*attributes, "KillSig"):
        value = job.evaluate(attribute)
        text = str(value).strip().upper() if isinstance(value, int | str) else ""
        if text.isdecimal() and len(text) < 4 and 0 < int(text) < NSIG:
            return int(text)
        if known := Signals.__members__.get("SIG" + text.removeprefix("SIG")):
            return int(known)
    return int(Signals.SIGTERM)


def checkpoint_signal(job: ClassAd) -> int | None:
    return soft_signal(job, "CheckpointSig") if job.boolean("WantCheckpointSignal") else None


def checkpoint_exit_code(job: ClassAd) -> int | None:
    code = job.evaluate("SuccessCheckpointExitCode")
    return code if type(code) is int else None


def is_checkpoint_exit(job: ClassAd, exit: Exit, was_asked: bool) -> bool:
    """Whether an exit means a checkpoint. If it `was_asked` by signal, code 0 does by default."""
    if exit.failure is not None:
        return False
    if exit.signal is not None:
        by_signal = job.boolean("SuccessCheckpointExitBySignal")
        return by_signal and exit.signal == soft_signal(job, "SuccessCheckpointExitSignal")
    code = checkpoint_exit_code(job)
    return exit.code == code or (was_asked and code is None and exit.code == 0)


def missed_checkpoint(exit: Exit) -> Fault:
    how = f"exit code {exit.code}" if exit.signal is None else f"signal {exit.signal}"
    return Fault(
        Hold.CHECKPOINT_FAILED,
        exit.signal or exit.code or 0,
        f"The job was sent its checkpoint signal, but ended with {how}. It must catch that "
        "signal, save its state, and exit with its checkpoint_exit_code.",
    )


def memory_limit_kb(job: ClassAd, slot: ClassAd, factor: float) -> int:
    """The memory past which the job is stopped. 0 for one that asked for no amount."""
    asked = job.real("RequestMemory", target=slot)
    if asked <= 0 or job.boolean("RequestMemoryDefaulted"):
        return 0
    return int(min(max(asked * factor, LEAST_MEMORY_LIMIT_MB) * 1024, 2**52))


def memory_fault(job: ClassAd, slot: ClassAd, used_kb: int) -> Fault:
    asked = job.integer("RequestMemory", target=slot)
    return Fault(
        Hold.OUT_OF_RESOURCES,
        MEMORY_SUBCODE,
        f"The job used {-(-used_kb // 1024)} MB of memory, far over the {asked} MB that it asked "
        "for, and was stopped. Raise its request_memory.",
    )


def show_usage(job: ClassAd, usage: Usage) -> None:
    """Puts a measurement in the job's ad, for the machine's policy to read."""
    job.update(
        {
            "MemoryUsage": -(-usage.memory_kb // 1024),
            "ResidentSetSize": usage.memory_kb,
            "ImageSize": usage.memory_kb,
            "DiskUsage": usage.disk_kb,
            "RemoteUserCpu": usage.user_seconds,
            "RemoteSysCpu": usage.system_seconds,
            **usage.gpu_attributes(),
        }
    )
