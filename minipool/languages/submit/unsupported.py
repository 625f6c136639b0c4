"""HTCondor's commands that do nothing here: refused, or if harmless only warned about."""

from collections.abc import Callable
from typing import NamedTuple

from minipool.languages.submit import values
from minipool.languages.submit.cluster import Plain


class Unsupported(NamedTuple):
    """A command that does nothing here. One that is set to false asks for nothing."""

    refused: bool
    why: str


def _all(names: str, refused: bool, why: str) -> dict[str, Unsupported]:
    return dict.fromkeys(names.split(), Unsupported(refused, why))


_NO_MAIL = "minipool sends no e-mail; `minipool wait` returns when the jobs end"
_NOTIFICATION = values.choice(never=0, always=1, complete=2, error=3, start=4)

UNSUPPORTED: dict[str, Unsupported] = {
    **_all("checkpoint_destination", True, "checkpoints are kept in the head's spool"),
    **_all("notification notify_user email_attributes", False, _NO_MAIL),
    **_all("load_profile", False, "it is for Windows"),
    **_all("run_as_owner", False, "the pool picks the account"),
    **_all("noop_job", True, "the job would really run"),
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
        docker_send_credentials container_service_names container_is_common
        java_vm_args java_vm_arguments batch_queue batch_project batch_runtime
        batch_extra_submit_args aws_region delegate_job_gsi_credentials_lifetime globus_rsl
        globusrsl globusscheduler nordugrid_rsl arc_rte arc_resources arc_application
        grid_resource jar_files rendezvousdir""",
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
    **_all("next_job_start_delay", False, "jobs start as soon as they can"),
    **_all("request_cpu", False, "write request_cpus"),
    **_all("request_gpu", False, "write request_gpus"),
    **_all("request_gpu_memory request_gpus_memory", False, "write gpus_minimum_memory"),
    **_all(
        """cuda_version dagman_log job_ad_information_attrs
        jobset job_set_name keep_claim_idle manifest manifest_dir
        match_list_length max_transfer_input_mb max_transfer_output_mb retry_request_disk
        retry_request_disk_increase retry_request_disk_max starter_debug starter_log stream_input
        submit_event_notes_attrs ulog_execute_attrs
        want_graceful_removal want_io_proxy want_job_networking erase_output_and_error_on_restart
        submit_warn_empty_matches submit_fail_empty_matches submit_match_directories
        submit_warn_duplicate_matches submit_allow_duplicate_matches""",
        False,
        "minipool has no such feature",
    ),
}


INERT_ATTRIBUTES: dict[str, tuple[str, Callable[[str], Plain]]] = {
    "core_size": ("CoreSize", values.expression),
    "coresize": ("CoreSize", values.expression),
    "cron_day_of_month": ("CronDayOfMonth", str),
    "cron_day_of_week": ("CronDayOfWeek", str),
    "cron_hour": ("CronHour", str),
    "cron_minute": ("CronMinute", str),
    "cron_month": ("CronMonth", str),
    "deferral_prep_time": ("DeferralPrepTime", values.expression),
    "deferral_window": ("DeferralWindow", values.expression),
    "email_attributes": ("EmailAttributes", str),
    "grid_resource": ("GridResource", str),
    "jar_files": ("JarFiles", str),
    "java_vm_args": ("JavaVMArgs", str),
    "job_ad_information_attrs": ("JobAdInformationAttrs", str),
    "keep_claim_idle": ("KeepClaimIdle", values.expression),
    "load_profile": ("LoadProfile", values.boolean),
    "max_transfer_input_mb": ("MaxTransferInputMB", values.expression),
    "max_transfer_output_mb": ("MaxTransferOutputMB", values.expression),
    "next_job_start_delay": ("NextJobStartDelay", values.seconds),
    "noop_job": ("IsNoopJob", values.expression),
    "notification": ("JobNotification", _NOTIFICATION),
    "notify_user": ("NotifyUser", str),
    "remote_initialdir": ("RemoteIwd", str),
    "run_as_owner": ("RunAsOwner", values.boolean),
    "stack_size": ("StackSize", values.expression),
    "want_graceful_removal": ("WantGracefulRemoval", values.expression),
    "want_io_proxy": ("WantIOProxy", values.boolean),
}
"""The attributes that such commands still set, for users' expressions. minipool reads none."""
