"""The commands that minipool honours, and the names of all that it knows.

A command is known by its first name here, in lower case.
"""

from collections.abc import Callable

from minipool.languages.submit import values
from minipool.languages.submit.cluster import Plain
from minipool.languages.submit.limits import MAX_NODES
from minipool.languages.submit.unsupported import UNSUPPORTED
from minipool.protocol.codes import PLATFORM_MODES

Converter = Callable[[str], Plain]

_CODE = values.integer_between(0, 255)

SIMPLE: dict[str, tuple[str, Converter]] = {
    "accounting_group": ("AcctGroup", values.unquoted),
    "accounting_group_user": ("AcctGroupUser", values.unquoted),
    "allowed_execute_duration": ("AllowedExecuteDuration", values.seconds),
    "allowed_job_duration": ("AllowedJobDuration", values.seconds),
    "batch_id": ("JobBatchId", values.unquoted),
    "batch_name": ("JobBatchName", values.unquoted),
    "checkpoint_exit_code": ("SuccessCheckpointExitCode", _CODE),
    "checkpoint_interval": ("CheckpointInterval", values.duration),
    "checkpoint_platform": (
        "CheckpointPlatformMode",
        values.choice(*PLATFORM_MODES),
    ),
    "dag_node_name": ("DAGNodeName", str),
    "dagman_job_id": ("DAGManJobId", values.integer),
    "deferral_time": ("DeferralTime", values.amount),
    "description": ("JobDescription", values.unquoted),
    "estimated_runtime": ("EstimatedRuntime", values.duration),
    "hold_kill_sig": ("HoldKillSig", values.signal_name),
    "job_lease_duration": ("JobLeaseDuration", values.seconds),
    "job_max_vacate_time": ("JobMaxVacateTime", values.seconds),
    "kill_sig": ("KillSig", values.signal_name),
    "leave_in_queue": ("LeaveJobInQueue", values.condition),
    "max_idle": ("JobMaterializeMaxIdle", values.integer_between(1)),
    "max_job_retirement_time": ("MaxJobRetirementTime", values.seconds),
    "max_materialize": ("JobMaterializeLimit", values.integer_between(1)),
    "max_retries": ("JobMaxRetries", values.integer_between(0)),
    "mpi_flavor": ("MpiFlavor", values.choice("auto", "mpich", "openmpi")),
    "mpi_placement": ("MpiPlacement", values.choice("pack", "spread")),
    "mpi_ranks_per_slot": ("MpiRanksPerSlot", values.integer_between(1, MAX_NODES)),
    "nice_user": ("NiceUser", values.boolean),
    "on_exit_hold": ("OnExitHold", values.condition),
    "on_exit_hold_reason": ("OnExitHoldReason", values.expression),
    "on_exit_hold_subcode": ("OnExitHoldSubCode", values.expression),
    "on_exit_remove": ("OnExitRemove", values.condition),
    "output_mode": ("OutputMode", values.choice("truncate", "append")),
    "periodic_hold": ("PeriodicHold", values.condition),
    "periodic_hold_reason": ("PeriodicHoldReason", values.expression),
    "periodic_hold_subcode": ("PeriodicHoldSubCode", values.expression),
    "periodic_release": ("PeriodicRelease", values.condition),
    "periodic_remove": ("PeriodicRemove", values.condition),
    "periodic_remove_reason": ("PeriodicRemoveReason", values.expression),
    "periodic_vacate": ("PeriodicVacate", values.condition),
    "periodic_vacate_reason": ("PeriodicVacateReason", values.expression),
    "periodic_vacate_subcode": ("PeriodicVacateSubCode", values.expression),
    "preserve_relative_paths": ("PreserveRelativePaths", values.boolean),
    "priority": ("JobPrio", values.integer),
    "project_name": ("ProjectName", values.unquoted),
    "rank": ("Rank", values.expression),
    "remove_kill_sig": ("RemoveKillSig", values.signal_name),
    "should_transfer_files": (
        "ShouldTransferFiles",
        values.choice("YES", "NO", "IF_NEEDED", true="YES", false="NO"),
    ),
    "stream_error": ("StreamErr", values.boolean),
    "stream_output": ("StreamOut", values.boolean),
    "success_exit_code": ("JobSuccessExitCode", values.integer),
    "transfer_checkpoint_files": ("TransferCheckpoint", values.unquoted),
    "transfer_error": ("TransferErr", values.boolean),
    "transfer_executable": ("TransferExecutable", values.boolean),
    "transfer_input": ("TransferIn", values.boolean),
    "transfer_input_files": ("TransferInput", lambda text: values.file_list(text) or None),
    "transfer_output": ("TransferOut", values.boolean),
    "transfer_output_files": ("TransferOutput", values.file_list),
    "transfer_output_remaps": ("TransferOutputRemaps", values.unquoted),
    "when_to_transfer_output": (
        "WhenToTransferOutput",
        values.choice("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS"),
    ),
}
"""Commands that each set one attribute, whose name they also go by."""

COMPOUND: dict[str, tuple[str, ...]] = {
    "arguments": ("args", "arguments2"),
    "concurrency_limits": ("concurrencylimits",),
    "environment": ("env", "environment2"),
    "error": ("stderr",),
    "executable": ("cmd",),
    "getenv": ("get_env",),
    "gpus_maximum_capability": (),
    "gpus_minimum_capability": (),
    "gpus_minimum_memory": (),
    "gpus_minimum_runtime": (),
    "hold": (),
    "initialdir": ("initial_dir", "iwd", "job_iwd"),
    "input": ("stdin",),
    "log": ("userlog",),
    "machine_count": ("machinecount", "node_count", "nodecount"),
    "output": ("stdout",),
    "request_cpus": ("requestcpus",),
    "request_disk": ("requestdisk",),
    "request_gpus": ("requestgpus",),
    "request_memory": ("requestmemory",),
    "require_gpus": ("requiregpus",),
    "requirements": (),
    "retry_request_memory": (),
    "retry_request_memory_increase": (),
    "retry_request_memory_max": (),
    "retry_until": (),
    "shell": (),
    "skip_filechecks": (),
    "universe": ("jobuniverse",),
    # Both syntaxes are always allowed.
    "allow_arguments_v1": (),
    "allow_environment_v1": (),
}
"""Commands that the rule modules read, with their other names."""

_OTHER_NAMES = {
    "accounting_group": ("accountinggroup",),
    "job_max_vacate_time": ("kill_sig_timeout",),
    "max_idle": ("materialize_max_idle",),
    "priority": ("prio",),
    "rank": ("preferences",),
    "transfer_input_files": ("transferinputfiles",),
    "transfer_output_files": ("transferoutputfiles",),
}


NAMES: dict[str, tuple[str, ...]] = {
    **{
        command: (command, attribute.lower(), *_OTHER_NAMES.get(command, ()))
        for command, (attribute, _) in SIMPLE.items()
    },
    **{command: (command, *others) for command, others in COMPOUND.items()},
    **{command: (command,) for command in UNSUPPORTED},
}
"""Each command's names; where several are set, the first wins."""

_COMMANDS = {name: command for command, names in NAMES.items() for name in names}


def command_named(name: str) -> str | None:
    """The command that a lower-case macro name sets, if any."""
    open_ended = name.startswith(("my.", "request_")) and name not in ("my.", "request_")
    return _COMMANDS.get(name, name if open_ended else None)
