"""Every command that HTCondor documents, by what minipool does with it.

A command is known by its first name here, in lower case.
"""

from collections.abc import Callable
from typing import NamedTuple

from minipool.submit import values
from minipool.submit.cluster import Plain
from minipool.submit.limits import MAX_NODES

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
        values.choice("compatible", "exact", "arch", "any"),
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
    "next_job_start_delay": ("NextJobStartDelay", values.seconds),
    "nice_user": ("NiceUser", values.boolean),
    "on_exit_hold": ("OnExitHold", values.condition),
    "on_exit_hold_reason": ("OnExitHoldReason", values.expression),
    "on_exit_hold_subcode": ("OnExitHoldSubCode", values.expression),
    "on_exit_remove": ("OnExitRemove", values.condition),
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
    "transfer_executable": ("TransferExecutable", values.boolean),
    "transfer_input_files": ("TransferInput", lambda text: values.file_list(text) or None),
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
    "job_max_vacate_time": ("kill_sig_timeout",),
    "max_idle": ("materialize_max_idle",),
    "priority": ("prio",),
    "rank": ("preferences",),
    "transfer_input_files": ("transferinputfiles",),
    "transfer_output_files": ("transferoutputfiles",),
}


class Unsupported(NamedTuple):
    """A command that does nothing here. One that is set to false asks for nothing."""

    refused: bool
    why: str
    attribute: str = ""
    convert: Converter = str


def _all(names: str, refused: bool, why: str) -> dict[str, Unsupported]:
    return dict.fromkeys(names.split(), Unsupported(refused, why))


NO_CONTAINERS = "minipool runs no containers; start yours from a script, or install the software"
NO_URLS = "minipool transfers no URLs; have the job fetch or upload the file"
_NO_MAIL = "minipool sends no e-mail; `minipool wait` returns when the jobs end"
_WINDOWS = "it is for Windows"
_NOTIFICATION = values.choice(never=0, always=1, complete=2, error=3, start=4)

UNSUPPORTED: dict[str, Unsupported] = {
    "docker_image": Unsupported(True, NO_CONTAINERS, "DockerImage", values.unquoted),
    "container_image": Unsupported(True, NO_CONTAINERS),
    "grid_resource": Unsupported(False, "it is for the grid universe", "GridResource"),
    "jar_files": Unsupported(False, "it is for the java universe", "JarFiles"),
    "notification": Unsupported(False, _NO_MAIL, "JobNotification", _NOTIFICATION),
    "notify_user": Unsupported(False, _NO_MAIL, "NotifyUser"),
    "email_attributes": Unsupported(False, _NO_MAIL, "EmailAttributes"),
    "load_profile": Unsupported(False, _WINDOWS, "LoadProfile", values.boolean),
    "run_as_owner": Unsupported(False, "the pool picks the account", "RunAsOwner", values.boolean),
    "noop_job": Unsupported(True, "the job would really run", "IsNoopJob", values.expression),
    "output_destination": Unsupported(True, NO_URLS, "OutputDestination"),
    **_all("checkpoint_destination transfer_plugins", True, NO_URLS),
    **_all(
        "cron_minute cron_hour cron_day_of_month cron_month cron_day_of_week",
        True,
        "minipool has no cron schedule; use deferral_time, or submit from cron",
    ),
    **_all(
        """x509userproxy use_x509userproxy use_scitoken use_scitokens scitokens_file
        use_oauth_services send_credential aws_access_key_id_file aws_secret_access_key_file
        s3_access_key_id_file s3_secret_access_key_file gs_access_key_id_file
        gs_secret_access_key_file""",
        True,
        "minipool forwards no credentials; list the file in transfer_input_files",
    ),
    **_all(
        "public_input_files transfer_common_input",
        True,
        "list these files in transfer_input_files",
    ),
    **_all("output_directory file_remaps", True, "use initialdir or transfer_output_remaps"),
    **_all("remote_initialdir rootdir", True, "use initialdir"),
    **_all("concurrency_limits_expr", True, "use concurrency_limits"),
    **_all("exit_requirements", True, "use on_exit_remove or on_exit_hold"),
    **_all("log_xml", True, "job logs are written in the plain format only"),
    **_all("skip_if_dataflow", True, "the job would run even when its outputs are up to date"),
    **_all(
        """encrypt_execute_directory mount_under_scratch primary_unix_group on_evict_checks
        parallel_script_shadow parallel_script_starter tool_daemon_cmd suspend_job_at_exec""",
        True,
        "minipool cannot run a job that way",
    ),
    **_all(
        """tool_daemon_args tool_daemon_arguments tool_daemon_input tool_daemon_output
        tool_daemon_error noop_job_exit_code noop_job_exit_signal cron_prep_time cron_window
        docker_network_type docker_pull_policy docker_override_entrypoint docker_send_credentials
        container_target_dir container_service_names container_is_common transfer_container
        java_vm_args java_vm_arguments batch_queue batch_project batch_runtime
        batch_extra_submit_args aws_region delegate_job_gsi_credentials_lifetime globus_rsl
        globusrsl globusscheduler nordugrid_rsl arc_rte arc_resources arc_application""",
        False,
        "it belongs to a feature that minipool lacks",
    ),
    **_all(
        """append_files buffer_block_size buffer_files buffer_size compress_files fetch_files
        local_files want_remote_io allow_startup_script copy_to_spool""",
        False,
        "jobs use their own files directly",
    ),
    **_all(
        """encrypt_input_files encrypt_output_files dont_encrypt_input_files
        dont_encrypt_output_files""",
        False,
        "every transfer is encrypted",
    ),
    **_all(
        "image_size disk_usage memory_usage",
        False,
        "usage is measured; ask with request_memory and request_disk",
    ),
    **_all("deferral_window deferral_prep_time", False, "a deferred job starts when it can"),
    **_all("core_size coresize stack_size", False, "call ulimit in the job's script"),
    **_all("request_cpu", False, "write request_cpus"),
    **_all("request_gpu", False, "write request_gpus"),
    **_all("request_gpu_memory request_gpus_memory", False, "write gpus_minimum_memory"),
    **_all(
        "transfer_input transfer_output transfer_error",
        False,
        "the standard streams always follow should_transfer_files",
    ),
    **_all(
        """cuda_version dagman_log job_ad_information_attrs job_machine_attrs
        job_machine_attrs_history_length jobset job_set_name keep_claim_idle manifest manifest_dir
        match_list_length max_transfer_input_mb max_transfer_output_mb retry_request_disk
        retry_request_disk_increase retry_request_disk_max starter_debug starter_log stream_input
        submit_event_notes submit_event_notes_attrs submit_event_user_notes ulog_execute_attrs
        want_graceful_removal want_io_proxy want_job_networking erase_output_and_error_on_restart
        submit_warn_empty_matches submit_fail_empty_matches submit_match_directories
        submit_warn_duplicate_matches submit_allow_duplicate_matches""",
        False,
        "minipool has no such feature",
    ),
}

FALSE_IS_A_REQUEST = ("transfer_input", "transfer_output", "transfer_error")
"""Unsupported commands whose default is true."""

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
