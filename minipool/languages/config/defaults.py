"""The one table of the settings that minipool acts on. docs/settings.md is made from it."""

from minipool.languages.config.setting import Kind, Setting

EXPRESSION, INTEGER, REAL = Kind.EXPRESSION, Kind.INTEGER, Kind.REAL
BOOLEAN, LIST, TEXT = Kind.BOOLEAN, Kind.LIST, Kind.TEXT


def _vanilla_form(name: str) -> Setting:
    return Setting(f"{name}_VANILLA", None, EXPRESSION, f"Replaces {name} for vanilla jobs.")


def _system_periodic(action: str, verb: str) -> list[Setting]:
    name = f"SYSTEM_PERIODIC_{action}"
    subcode = Setting(f"{name}_SUBCODE", None, EXPRESSION, "The subcode to record with it.")
    has_subcode = action in ("HOLD", "VACATE")
    takes = "_REASON and _SUBCODE" if has_subcode else "_REASON"
    return [
        Setting(name, None, EXPRESSION, f"When to {verb}."),
        Setting(f"{name}_NAMES", None, LIST, f"Names further rules for when to {verb}."),
        Setting(f"{name}_REASON", None, EXPRESSION, "The reason to record when it acts."),
        *[subcode] * has_subcode,
        Setting(f"{name}_<name>", None, EXPRESSION, f"One named rule. It has its own {takes}."),
    ]


GROUPS: dict[str, list[Setting]] = {
    "Machine policy": [
        Setting("START", "True", EXPRESSION, "When a slot accepts a job."),
        Setting(
            "IS_OWNER",
            "False",
            EXPRESSION,
            "When a free slot shows the state Owner. That alone refuses no job.",
        ),
        Setting(
            "WANT_SUSPEND",
            "False",
            EXPRESSION,
            "If true, SUSPEND decides on a running job; if false, PREEMPT does.",
        ),
        Setting("SUSPEND", "False", EXPRESSION, "When to pause a running job's processes."),
        Setting("CONTINUE", "True", EXPRESSION, "When to resume a suspended job."),
        Setting("PREEMPT", "False", EXPRESSION, "When to evict a job, after its retirement time."),
        Setting("WANT_VACATE", "True", EXPRESSION, "If false, PREEMPT kills with no soft signal."),
        Setting("KILL", "False", EXPRESSION, "When to kill a job that is vacating."),
        *map(_vanilla_form, ["WANT_SUSPEND", "SUSPEND", "CONTINUE"]),
        *map(_vanilla_form, ["PREEMPT", "WANT_VACATE", "KILL"]),
        Setting("WANT_HOLD", None, EXPRESSION, "Whether a job that PREEMPT evicts is put on hold."),
        Setting("WANT_HOLD_REASON", None, EXPRESSION, "The hold reason that WANT_HOLD gives."),
        Setting("WANT_HOLD_SUBCODE", None, EXPRESSION, "The hold subcode that WANT_HOLD gives."),
        Setting(
            "RANK",
            None,
            EXPRESSION,
            "A slot's preference among jobs. A higher rank evicts a lower one.",
        ),
        Setting(
            "MAXJOBRETIREMENTTIME",
            "0",
            EXPRESSION,
            "Seconds, counted from a job's start, during which it is not preempted.",
        ),
        Setting(
            "MachineMaxVacateTime",
            "600",
            EXPRESSION,
            "Seconds that an evicted job has between its soft signal and SIGKILL.",
        ),
        Setting(
            "CLAIM_WORKLIFE",
            "1200",
            INTEGER,
            "Seconds after which a claim starts no further job. -1 means no limit.",
            -1,
        ),
        Setting("POLLING_INTERVAL", "5", REAL, "Seconds between evaluations of the policy.", 0.01),
        Setting(
            "CONSOLE_DEVICES",
            "mouse, console",
            LIST,
            "Devices (paths, or names under /dev) whose use resets KeyboardIdle.",
        ),
        Setting(
            "MEMORY_LIMIT_FACTOR",
            "1.5",
            REAL,
            "A job is held above this multiple of its request_memory, and above 128 MB.",
            1,
        ),
        Setting(
            "ENFORCE_CGROUPS",
            "true",
            BOOLEAN,
            "Whether to confine jobs in cgroups, where the host allows it.",
        ),
        Setting(
            "STARTD_NOCLAIM_SHUTDOWN",
            "0",
            REAL,
            "A node leaves the pool after this many seconds with no claim. 0 means never.",
            0,
        ),
    ],
    "Slots": [
        Setting(
            "NUM_CPUS",
            "$(DETECTED_CPUS)",
            INTEGER,
            "The node's CPUs. With 0, the head has no slots, and a joined host detects its own.",
            0,
        ),
        Setting("MAX_NUM_CPUS", "0", INTEGER, "The most that NUM_CPUS may be. 0 sets no limit.", 0),
        Setting(
            "MEMORY",
            "$(DETECTED_MEMORY)",
            INTEGER,
            "The node's memory in MB. With 0 it is detected.",
            0,
        ),
        Setting("RESERVED_MEMORY", "0", INTEGER, "MB of MEMORY that no slot gets.", 0),
        Setting("DISK", "$(DETECTED_DISK)", INTEGER, "The node's disk space in KB.", 0),
        Setting("RESERVED_DISK", "0", INTEGER, "MB of DISK that no slot gets.", 0),
        Setting(
            "EXECUTE",
            None,
            TEXT,
            "The folder of the sandboxes; by default, one in the pool's home.",
        ),
        Setting(
            "NUM_SLOTS",
            None,
            INTEGER,
            "Divides the node into equal static slots, if no slot type is in use.",
            0,
        ),
        Setting("SLOT_TYPE_<n>", None, TEXT, "The size of such a slot, as `cpus=2, memory=25%`."),
        Setting("NUM_SLOTS_TYPE_<n>", None, INTEGER, "How many slots of that type there are.", 0),
        Setting(
            "SLOT_TYPE_<n>_PARTITIONABLE",
            None,
            BOOLEAN,
            "Whether each job takes only the part of such a slot that it asks for.",
        ),
        Setting("MACHINE_RESOURCE_NAMES", None, LIST, "If set, the only custom resources to use."),
        Setting(
            "MACHINE_RESOURCE_INVENTORY_<name>",
            None,
            TEXT,
            "A command that finds a custom resource, and prints `Detected<name> = value`.",
        ),
        Setting(
            "MACHINE_RESOURCE_<name>",
            None,
            TEXT,
            "A custom resource for `request_<name>`: a count, or a list of devices.",
        ),
        Setting("STARTD_ATTRS", None, LIST, "Settings to advertise as attributes of each slot."),
        Setting("STARTD_EXPRS", None, LIST, "An older name of STARTD_ATTRS. Both lists count."),
        Setting(
            "STARTD_LATCH_EXPRS",
            None,
            LIST,
            "For each X listed, slots advertise its value as XValue, and its last change as XTime.",
        ),
        Setting(
            "SLOT_WEIGHT", "Cpus", EXPRESSION, "What a claimed slot costs its user in fair share."
        ),
    ],
    "Parallel jobs": [
        Setting(
            "DedicatedScheduler",
            None,
            EXPRESSION,
            "If set, the node takes gangs only from the scheduler of this name, in quotes.",
        ),
        Setting(
            "ParallelSchedulingGroup",
            None,
            EXPRESSION,
            "The node's group. A gang can ask to have all of its slots in one group.",
        ),
        Setting(
            "UNUSED_CLAIM_TIMEOUT",
            None,
            REAL,
            "Seconds for which a gang's slots stay claimed after it ends. 0 means until needed.",
            0,
        ),
        Setting(
            "DEDICATED_SCHEDULER_POLICY",
            "default",
            Kind.CHOICE,
            "The order in which waiting gangs start, and how other jobs are backfilled.",
            choices=("default", "fifo", "easy"),
        ),
    ],
    "Fair share and matchmaking": [
        Setting(
            "PRIORITY_HALFLIFE",
            "86400",
            REAL,
            "Seconds in which past usage loses half its weight.",
            0.01,
        ),
        Setting(
            "DEFAULT_PRIO_FACTOR",
            "1000.0",
            REAL,
            "A new user's priority factor. A lower one gets more of the pool.",
            1,
        ),
        Setting(
            "NICE_USER_PRIO_FACTOR",
            "10000000000.0",
            REAL,
            "The priority factor of nice_user jobs.",
            1,
        ),
        Setting("GROUP_NAMES", None, LIST, "The accounting groups."),
        Setting(
            "GROUP_PRIO_FACTOR_<group>", None, REAL, "The priority factor of a group's users.", 1
        ),
        Setting(
            "NEGOTIATOR_CONSIDER_PREEMPTION", "true", BOOLEAN, "If false, no job evicts another."
        ),
        Setting(
            "PREEMPTION_REQUIREMENTS",
            "False",
            EXPRESSION,
            "When a user of better priority may evict a job.",
        ),
        Setting(
            "PREEMPTION_RANK",
            "(RemoteUserPrio * 1000000) - "
            "ifThenElse(isUndefined(TotalJobRuntime), 0, TotalJobRuntime)",
            EXPRESSION,
            "Which job to evict: the highest goes first.",
        ),
        Setting(
            "NEGOTIATOR_PRE_JOB_RANK",
            None,
            EXPRESSION,
            "Which slots a job gets first. It counts before the job's own `rank`.",
        ),
        Setting(
            "NEGOTIATOR_POST_JOB_RANK",
            None,
            EXPRESSION,
            "Which slots a job gets first, among those that its own `rank` finds equal.",
        ),
        Setting(
            "NEGOTIATOR_INTERVAL",
            "5",
            REAL,
            "Seconds between tries to match jobs that wait on an expression of the time.",
            0.01,
        ),
        Setting(
            "CONCURRENCY_LIMIT_DEFAULT",
            "2308032",
            REAL,
            "The size of a concurrency limit that has no setting.",
            0,
        ),
        Setting(
            "CONCURRENCY_LIMIT_DEFAULT_<set>",
            None,
            REAL,
            "The same, for the limits named `<set>.anything`.",
            0,
        ),
        Setting("<name>_LIMIT", None, REAL, "The size of the concurrency limit `<name>`.", 0),
    ],
    "The queue": [
        Setting("SCHEDD_NAME", "$(FULL_HOSTNAME)", TEXT, "The queue's name."),
        Setting(
            "JOB_DEFAULT_LEASE_DURATION",
            "2400",
            INTEGER,
            "Seconds that a job runs on while its node cannot reach the head.",
            0,
        ),
        Setting(
            "JOB_DEFAULT_REQUESTCPUS", "1", EXPRESSION, "The request_cpus of a job that gives none."
        ),
        Setting(
            "JOB_DEFAULT_REQUESTMEMORY",
            "128",
            Kind.AMOUNT,
            "The request_memory of a job that gives none, in MB.",
        ),
        Setting(
            "JOB_DEFAULT_REQUESTDISK",
            "1024",
            Kind.AMOUNT,
            "The request_disk of a job that gives none, in KB.",
        ),
        Setting("SUBMIT_ATTRS", None, LIST, "Settings to add as attributes of each submitted job."),
        Setting("SUBMIT_EXPRS", None, LIST, "An older name of SUBMIT_ATTRS. Both lists count."),
        Setting(
            "PERIODIC_EXPR_INTERVAL",
            "2",
            REAL,
            "Seconds between evaluations of the periodic expressions.",
            0,
        ),
        *_system_periodic("HOLD", "hold any job"),
        *_system_periodic("RELEASE", "release a held job"),
        *_system_periodic("REMOVE", "remove any job"),
        *_system_periodic("VACATE", "evict a running job"),
        Setting(
            "MAX_HISTORY_JOBS",
            "1000000",
            INTEGER,
            "The most finished jobs that the history keeps.",
            0,
        ),
        Setting(
            "HISTORY_RETENTION_DAYS", "365", REAL, "Days that the history keeps a finished job.", 0
        ),
    ],
    "Checkpoints": [
        Setting(
            "CHECKPOINT_PLATFORM", None, TEXT, "A node's platform, in place of the probed one."
        ),
        Setting(
            "CHECKPOINT_PLATFORM_PROBE_INTERVAL",
            "300",
            REAL,
            "Seconds between probes of the platform.",
            0.01,
        ),
        Setting(
            "IS_VALID_CHECKPOINT_PLATFORM",
            None,
            EXPRESSION,
            "Whether a job's checkpoint may restart on this slot. It replaces the built-in check.",
        ),
        Setting(
            "CHECKPOINT_INTERVAL",
            "600",
            REAL,
            "Seconds between a job's periodic checkpoints. 0 turns them off.",
            0,
        ),
        Setting("CRIU", None, TEXT, "The path of the criu program."),
    ],
    "Daemons": [
        Setting(
            "DAEMON_LIST",
            "MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD",
            LIST,
            "The daemons that a host runs.",
        ),
        Setting("UID_DOMAIN", "$(FULL_HOSTNAME)", TEXT, "The domain in users' names."),
        Setting(
            "FILESYSTEM_DOMAIN",
            "$(FULL_HOSTNAME)",
            TEXT,
            "Hosts with the same value share a file system.",
        ),
        Setting(
            "UPDATE_INTERVAL",
            "300",
            REAL,
            "The most seconds between reports of LoadAvg and KeyboardIdle. Over 60 counts as 60.",
            0.01,
        ),
        Setting(
            "REMOVE_GRACE_TIME",
            "5",
            REAL,
            "Seconds to exit after rm or hold, and after down for a job that cannot checkpoint.",
            0,
        ),
        Setting(
            "SHUTDOWN_GRACEFUL_TIMEOUT",
            "30",
            REAL,
            "Seconds that jobs get to checkpoint and exit at shutdown.",
            0,
        ),
        Setting(
            "MAX_DEFAULT_LOG",
            "10 Mb",
            Kind.BYTES,
            "The size at which a daemon's log is rotated.",
            0,
        ),
        Setting("MAX_NUM_DEFAULT_LOG", "1", INTEGER, "How many rotated logs each daemon keeps.", 0),
    ],
    "Further files": [
        Setting(
            "LOCAL_CONFIG_DIR", None, LIST, "Folders whose files are read next, in name order."
        ),
        Setting(
            "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP",
            r"^([.#].*|.*(~|\.(pl|py|sh|rpmsave|rpmnew|dpkg-\w+|cfsaved)))$",
            TEXT,
            "The names in those folders to skip.",
        ),
        Setting(
            "LOCAL_CONFIG_FILE",
            None,
            LIST,
            "Files to read after those, or a command followed by `|`.",
        ),
        Setting(
            "REQUIRE_LOCAL_CONFIG_FILE",
            "true",
            BOOLEAN,
            "Whether a missing LOCAL_CONFIG_FILE is an error.",
        ),
    ],
}

SETTINGS = [setting for group in GROUPS.values() for setting in group]
