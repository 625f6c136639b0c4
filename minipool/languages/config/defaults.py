"""The one table of the settings that minipool acts on. docs/settings.md is made from it."""

from functools import partial

from minipool.languages.config.setting import Kind, Setting

# Each takes a setting's name, its default and its meaning.
_expression = partial(Setting, kind=Kind.EXPRESSION)
_boolean = partial(Setting, kind=Kind.BOOLEAN)
_list = partial(Setting, kind=Kind.LIST)
_text = partial(Setting, kind=Kind.TEXT)
_count = partial(Setting, kind=Kind.INTEGER, minimum=0)
_number = partial(Setting, kind=Kind.REAL, minimum=0)
_interval = partial(Setting, kind=Kind.REAL, minimum=0.01)
_factor = partial(Setting, kind=Kind.REAL, minimum=1)


def _vanilla_form(name: str) -> Setting:
    return _expression(f"{name}_VANILLA", None, f"Replaces {name} for vanilla jobs.")


def _system_periodic(action: str, verb: str) -> list[Setting]:
    name = f"SYSTEM_PERIODIC_{action}"
    subcode = _expression(f"{name}_SUBCODE", None, "The subcode to record with it.")
    has_subcode = action in ("HOLD", "VACATE")
    takes = "_REASON and _SUBCODE" if has_subcode else "_REASON"
    return [
        _expression(name, None, f"When to {verb}."),
        _list(f"{name}_NAMES", None, f"Names further rules for when to {verb}."),
        _expression(f"{name}_REASON", None, "The reason to record when it acts."),
        *[subcode] * has_subcode,
        _expression(f"{name}_<name>", None, f"One named rule. It has its own {takes}."),
    ]


GROUPS: dict[str, list[Setting]] = {
    "Machine policy": [
        _expression("START", "True", "When a slot accepts a job."),
        _expression(
            "IS_OWNER",
            "False",
            "When a free slot shows the state Owner. That alone refuses no job.",
        ),
        _expression(
            "WANT_SUSPEND",
            "False",
            "If true, SUSPEND decides on a running job; if false, PREEMPT does.",
        ),
        _expression("SUSPEND", "False", "When to pause a running job's processes."),
        _expression("CONTINUE", "True", "When to resume a suspended job."),
        _expression("PREEMPT", "False", "When to evict a job, after its retirement time."),
        _expression("WANT_VACATE", "True", "If false, PREEMPT kills with no soft signal."),
        _expression("KILL", "False", "When to kill a job that is vacating."),
        *map(_vanilla_form, ["WANT_SUSPEND", "SUSPEND", "CONTINUE"]),
        *map(_vanilla_form, ["PREEMPT", "WANT_VACATE", "KILL"]),
        _expression("WANT_HOLD", None, "Whether a job that PREEMPT evicts is put on hold."),
        _expression("WANT_HOLD_REASON", None, "The hold reason that WANT_HOLD gives."),
        _expression("WANT_HOLD_SUBCODE", None, "The hold subcode that WANT_HOLD gives."),
        _expression(
            "RANK", None, "A slot's preference among jobs. A higher rank evicts a lower one."
        ),
        _expression(
            "MAXJOBRETIREMENTTIME",
            "0",
            "Seconds, counted from a job's start, during which it is not preempted.",
        ),
        _expression(
            "MachineMaxVacateTime",
            "600",
            "Seconds that an evicted job has between its soft signal and SIGKILL.",
        ),
        Setting(
            "CLAIM_WORKLIFE",
            "1200",
            "Seconds after which a claim starts no further job. -1 means no limit.",
            Kind.INTEGER,
            minimum=-1,
        ),
        _interval("POLLING_INTERVAL", "5", "Seconds between evaluations of the policy."),
        _list(
            "CONSOLE_DEVICES",
            "mouse, console",
            "Devices (paths, or names under /dev) whose use resets KeyboardIdle.",
        ),
        _factor(
            "MEMORY_LIMIT_FACTOR",
            "1.5",
            "A job is held above this multiple of its request_memory, and above 128 MB.",
        ),
        _boolean(
            "ENFORCE_CGROUPS",
            "true",
            "Whether to confine jobs in cgroups, where the host allows it.",
        ),
        _number(
            "MAX_PROCESSES_PER_CPU",
            "2048",
            "The processes and threads that a job may have for each CPU. 0 means no limit.",
        ),
        _boolean(
            "ASSIGN_CPU_AFFINITY",
            "false",
            "Whether a job with no cpu_bind runs on cores of its own.",
        ),
        _number(
            "STARTD_NOCLAIM_SHUTDOWN",
            "0",
            "A node leaves the pool after this many seconds with no claim. 0 means never.",
        ),
    ],
    "Slots": [
        _count(
            "NUM_CPUS",
            "$(DETECTED_CPUS)",
            "The node's CPUs. With 0, the head has no slots, and a joined host detects its own.",
        ),
        _count("MAX_NUM_CPUS", "0", "The most that NUM_CPUS may be. 0 sets no limit."),
        _count("MEMORY", "$(DETECTED_MEMORY)", "The node's memory in MB. With 0 it is detected."),
        _count("RESERVED_MEMORY", "0", "MB of MEMORY that no slot gets."),
        _count("DISK", "$(DETECTED_DISK)", "The node's disk space in KB."),
        _count("RESERVED_DISK", "0", "MB of DISK that no slot gets."),
        _text("EXECUTE", None, "The folder of the sandboxes; by default, one in the pool's home."),
        _count(
            "NUM_SLOTS",
            None,
            "Divides the node into equal static slots, if no slot type is in use.",
        ),
        _text("SLOT_TYPE_<n>", None, "The size of such a slot, as `cpus=2, memory=25%`."),
        _count("NUM_SLOTS_TYPE_<n>", None, "How many slots of that type there are."),
        _boolean(
            "SLOT_TYPE_<n>_PARTITIONABLE",
            None,
            "Whether each job takes only the part of such a slot that it asks for.",
        ),
        _list("MACHINE_RESOURCE_NAMES", None, "If set, the only custom resources to use."),
        _text(
            "MACHINE_RESOURCE_INVENTORY_<name>",
            None,
            "A command that finds a custom resource, and prints `Detected<name> = value`.",
        ),
        _text(
            "MACHINE_RESOURCE_<name>",
            None,
            "A custom resource for `request_<name>`: a count, or a list of devices.",
        ),
        _text(
            "STARTD_DETECT_GPUS",
            "-properties $(GPU_DISCOVERY_EXTRA)",
            "The options of GPU discovery. With `false`, the pool leaves the GPUs alone.",
        ),
        _text(
            "GPU_DISCOVERY_EXTRA",
            "-extra",
            "More such options. `-repeat N` or `-divide N` lets N jobs share each GPU.",
        ),
        _list("STARTD_ATTRS", None, "Settings to advertise as attributes of each slot."),
        _list("STARTD_EXPRS", None, "An older name of STARTD_ATTRS. Both lists count."),
        _list(
            "STARTD_LATCH_EXPRS",
            None,
            "For each X listed, slots advertise its value as XValue, and its last change as XTime.",
        ),
        _expression("SLOT_WEIGHT", "Cpus", "What a claimed slot costs its user in fair share."),
    ],
    "Parallel jobs": [
        _expression(
            "DedicatedScheduler",
            None,
            "If set, the node takes gangs only from the scheduler of this name, in quotes.",
        ),
        _expression(
            "ParallelSchedulingGroup",
            None,
            "The node's group. A gang can ask to have all of its slots in one group.",
        ),
        _number(
            "UNUSED_CLAIM_TIMEOUT",
            None,
            "Seconds for which a gang's slots stay claimed after it ends. 0 means until needed.",
        ),
        Setting(
            "DEDICATED_SCHEDULER_POLICY",
            "default",
            "The order in which waiting gangs start, and how other jobs are backfilled.",
            Kind.CHOICE,
            choices=("default", "fifo", "easy"),
        ),
    ],
    "Fair share and matchmaking": [
        _interval(
            "PRIORITY_HALFLIFE", "86400", "Seconds in which past usage loses half its weight."
        ),
        _factor(
            "DEFAULT_PRIO_FACTOR",
            "1000.0",
            "A new user's priority factor. A lower one gets more of the pool.",
        ),
        _factor("NICE_USER_PRIO_FACTOR", "10000000000.0", "The priority factor of nice_user jobs."),
        _list("GROUP_NAMES", None, "The accounting groups."),
        _number(
            "GROUP_QUOTA_DYNAMIC_<group>", None, "A group's quota, as a fraction of its parent's."
        ),
        _number("GROUP_QUOTA_<group>", None, "The most slot weight that a group may hold."),
        _boolean(
            "GROUP_ACCEPT_SURPLUS", "false", "Whether groups may use quota that others leave."
        ),
        _boolean("GROUP_ACCEPT_SURPLUS_<group>", None, "The same, for one group."),
        _boolean(
            "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION",
            "false",
            "If false, quotas that add up to more than their parent's are scaled down.",
        ),
        _factor("GROUP_PRIO_FACTOR_<group>", None, "The priority factor of a group's users."),
        _boolean("NEGOTIATOR_CONSIDER_PREEMPTION", "true", "If false, no job evicts another."),
        _expression(
            "PREEMPTION_REQUIREMENTS", "False", "When a user of better priority may evict a job."
        ),
        _expression(
            "PREEMPTION_RANK",
            "(RemoteUserPrio * 1000000) - "
            "ifThenElse(isUndefined(TotalJobRuntime), 0, TotalJobRuntime)",
            "Which job to evict: the highest goes first.",
        ),
        _expression(
            "NEGOTIATOR_PRE_JOB_RANK",
            None,
            "Which slots a job gets first. It counts before the job's own `rank`.",
        ),
        _expression(
            "NEGOTIATOR_POST_JOB_RANK",
            None,
            "Which slots a job gets first, among those that its own `rank` finds equal.",
        ),
        _interval(
            "NEGOTIATOR_INTERVAL",
            "5",
            "Seconds between tries to match jobs that wait on an expression of the time.",
        ),
        _number(
            "CONCURRENCY_LIMIT_DEFAULT",
            "2308032",
            "The size of a concurrency limit that has no setting.",
        ),
        _number(
            "CONCURRENCY_LIMIT_DEFAULT_<set>",
            None,
            "The same, for the limits named `<set>.anything`.",
        ),
        _number("<name>_LIMIT", None, "The size of the concurrency limit `<name>`."),
    ],
    "The queue": [
        _text("SCHEDD_NAME", "$(FULL_HOSTNAME)", "The queue's name."),
        _count(
            "JOB_DEFAULT_LEASE_DURATION",
            "2400",
            "Seconds that a job runs on while its node cannot reach the head.",
        ),
        _expression("JOB_DEFAULT_REQUESTCPUS", "1", "The request_cpus of a job that gives none."),
        Setting(
            "JOB_DEFAULT_REQUESTMEMORY",
            "128",
            "The request_memory of a job that gives none, in MB.",
            Kind.AMOUNT,
        ),
        Setting(
            "JOB_DEFAULT_REQUESTDISK",
            "1024",
            "The request_disk of a job that gives none, in KB.",
            Kind.AMOUNT,
        ),
        _list("SUBMIT_ATTRS", None, "Settings to add as attributes of each submitted job."),
        _list("SUBMIT_EXPRS", None, "An older name of SUBMIT_ATTRS. Both lists count."),
        _list("SYSTEM_JOB_MACHINE_ATTRS", None, "Names to add to each job's job_machine_attrs."),
        _count(
            "SYSTEM_JOB_MACHINE_ATTRS_HISTORY_LENGTH",
            "1",
            "For how many attempts those are kept, up to 100. A job may ask for more.",
        ),
        _number(
            "PERIODIC_EXPR_INTERVAL",
            "2",
            "Seconds between evaluations of the periodic expressions.",
        ),
        *_system_periodic("HOLD", "hold any job"),
        *_system_periodic("RELEASE", "release a held job"),
        *_system_periodic("REMOVE", "remove any job"),
        *_system_periodic("VACATE", "evict a running job"),
        _count(
            "MAX_JOBS_PER_OWNER",
            None,
            "The most jobs that one user may have in the queue. A submit past it is refused whole.",
        ),
        _count("MAX_JOBS_PER_SUBMISSION", None, "The most jobs that one submit may queue."),
        Setting(
            "MAX_JOBS_RUNNING",
            None,
            "The most jobs that run at once, apart from the local and scheduler universes. A gang "
            "counts once. With 0 or less none starts, and lowering it evicts the newest.",
            Kind.INTEGER,
        ),
        _count("MAX_HISTORY_JOBS", "1000000", "The most finished jobs that the history keeps."),
        _number("HISTORY_RETENTION_DAYS", "365", "Days that the history keeps a finished job."),
    ],
    "URLs": [
        _list(
            "FILETRANSFER_PLUGINS", None, "A node's file transfer plug-ins, by their full paths."
        ),
        _number(
            "URL_TRANSFER_TIMEOUT",
            "30",
            "Seconds that an http or https server may be silent.",
            minimum=0.1,
        ),
        _count("URL_TRANSFER_RETRIES", "3", "Further tries after a failure of http or https."),
        _number(
            "MAX_FILE_TRANSFER_PLUGIN_LIFETIME",
            "72000",
            "Seconds for all of a job's downloads, and again for all of its uploads.",
            minimum=1,
        ),
    ],
    "Checkpoints": [
        _text("CHECKPOINT_PLATFORM", None, "A node's platform, in place of the probed one."),
        _interval(
            "CHECKPOINT_PLATFORM_PROBE_INTERVAL", "300", "Seconds between probes of the platform."
        ),
        _expression(
            "IS_VALID_CHECKPOINT_PLATFORM",
            None,
            "Whether a job's checkpoint may restart on this slot. It replaces the built-in check.",
        ),
        _number(
            "CHECKPOINT_INTERVAL",
            "600",
            "Seconds between a job's periodic checkpoints. 0 turns them off.",
        ),
        _text("CRIU", None, "The path of the criu program."),
    ],
    "Containers": [
        _text("SINGULARITY", None, "The path of the apptainer program, if it is not on PATH."),
        _count("DOCKER_IMAGE_CACHE_SIZE", "8", "The most unpacked images that a node keeps."),
    ],
    "Daemons": [
        _list(
            "DAEMON_LIST",
            "MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD",
            "The daemons that a host runs.",
        ),
        _text("UID_DOMAIN", "$(FULL_HOSTNAME)", "The domain in users' names."),
        _text(
            "FILESYSTEM_DOMAIN",
            "$(FULL_HOSTNAME)",
            "Hosts with the same value share a file system.",
        ),
        _interval(
            "UPDATE_INTERVAL",
            "300",
            "The most seconds between reports of LoadAvg and KeyboardIdle. Over 60 counts as 60.",
        ),
        _number(
            "REMOVE_GRACE_TIME",
            "5",
            "Seconds to exit after rm or hold, and after down for a job that cannot checkpoint.",
        ),
        _number(
            "SHUTDOWN_GRACEFUL_TIMEOUT",
            "30",
            "Seconds that jobs get to checkpoint and exit at shutdown.",
        ),
        Setting(
            "MAX_DEFAULT_LOG",
            "10 Mb",
            "The size at which a daemon's log is rotated.",
            Kind.BYTES,
            minimum=0,
        ),
        _count("MAX_NUM_DEFAULT_LOG", "1", "How many rotated logs each daemon keeps."),
    ],
    "Further files": [
        _list("LOCAL_CONFIG_DIR", None, "Folders whose files are read next, in name order."),
        _text(
            "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP",
            r"^([.#].*|.*(~|\.(pl|py|sh|rpmsave|rpmnew|dpkg-\w+|cfsaved)))$",
            "The names in those folders to skip.",
        ),
        _list(
            "LOCAL_CONFIG_FILE", None, "Files to read after those, or a command followed by `|`."
        ),
        _boolean(
            "REQUIRE_LOCAL_CONFIG_FILE", "true", "Whether a missing LOCAL_CONFIG_FILE is an error."
        ),
    ],
}

SETTINGS = [setting for group in GROUPS.values() for setting in group]
