"""Recognises HTCondor's settings that minipool has no use for, and says why."""

import re

_KEYS = "every link is encrypted, and peers are admitted by their keys; see `minipool invite`"
_FAMILIES = {
    r"(HOST)?(ALLOW|DENY)(_.*)?|(SEC|AUTH|GSI|KERBEROS|SSL|TRUST|CRED|CREDD|CREDMON|SCITOKENS)_.*"
    r"|CERTIFICATE_MAPFILE.*|QUEUE_(SUPER|ALL)_USER.*|.*SETTABLE_ATTRS.*": _KEYS,
    r"(CONDOR|CONDOR_VIEW|COLLECTOR|NEGOTIATOR|SCHEDD)_HOST|.*NETWORK_.*|.*SHARED_PORT.*|CCB_.*"
    r"|BIND_ALL_INTERFACES|(IN_|OUT_)?(LOW|HIGH)PORT|NO_DNS|DEFAULT_DOMAIN_NAME|.*_IPV[46]"
    r"|TCP_.*|.*_WITH_TCP|COLLECTOR_PORT": "addresses come from `up --listen` and `join`",
    r"(RELEASE|LOCAL)_DIR|LOG|SPOOL|LOCK|RUN|S?BIN|LIB(EXEC)?|INCLUDE|SHARE|ETC|HISTORY"
    r"|.*_(ADDRESS|AD)_FILE|JOB_QUEUE_LOG": "a pool keeps its files under $MINIPOOL_HOME",
    r"MAX_.*_LOG|.*_(DEBUG|LOG|LOCK)|TRUNC_.*|EVENT_LOG.*": "MAX_DEFAULT_LOG and "
    "MAX_NUM_DEFAULT_LOG govern every daemon's log",
    r"MPI_CONDOR_RSH_PATH|CONDOR_SSH.*": "MPI ranks start without ssh or rsh",
    r"DEDICATED_SCHEDULER_USE_FIFO": "set DEDICATED_SCHEDULER_POLICY",
    r"GROUP_(QUOTA|ACCEPT|AUTOREGROUP|SORT|DYNAMIC).*": "groups have no quotas; "
    "GROUP_PRIO_FACTOR_<group> weights them",
    r"NEGOTIATOR_(CYCLE_DELAY|MIN_INTERVAL)|SCHEDD_(MIN_)?INTERVAL|JOB_START_(COUNT|DELAY)": "jobs "
    "are matched and started as soon as something changes",
    r"(BASE_)?CGROUP.*": "see ENFORCE_CGROUPS and MEMORY_LIMIT_FACTOR",
    r"JOB_TRANSFORM_.*|SUBMIT_REQUIREMENT_.*": "submitted jobs are neither transformed nor vetted",
    r"FLOCK_.*|.*_FLOCK_.*": "pools do not flock",
    r"(MASTER|COLLECTOR|NEGOTIATOR|SCHEDD?|STARTD|STARTER|SHADOW|PROCD|KBDD|DAGMAN|DEFRAG|ROOSTER"
    r"|GRIDMANAGER|GANGLIAD?|HAD|REPLICATION|HIBERNATE|DOCKER|SINGULARITY|JAVA|VM|BENCHMARKS"
    r"|MAIL|CONSUMPTION|STATISTICS)(_.*)?"
    r"|(CONDOR|ENABLE|USE|JOB|SUBMIT|SYSTEM|MAX|DEFAULT|APPEND|MODIFY_REQUEST|SLOTS_CONNECTED"
    r"|START|WANT|RESERVED|FILE_TRANSFER|FILETRANSFER|HISTORY|PREEN|GPU|ENVIRONMENT|DETECTED"
    r"|DISCARD|CLAIM|CLASSAD|DAEMON|UPDATE|SHUTDOWN|CKPT|LOCAL|REMOTE|ACCOUNTANT|MOUNT)_.*"
    r"|SLOT\d+_USER|.*CPU_AFFINITY|COUNT_HYPERTHREAD_CPUS|RUNBENCHMARKS|SOFT_UID_DOMAIN"
    r"|USER_JOB_WRAPPER|(KILLING|MATCH|REQUEST_CLAIM)_TIMEOUT|ALIVE_INTERVAL|PERIODIC_CHECKPOINT"
    r"|DEDICATED_EXECUTE_ACCOUNT_REGEXP|EMAIL_DOMAIN|SENDMAIL|CREATE_CORE_FILES|DC_DAEMON_LIST": "",
}


def why_irrelevant(name: str) -> str | None:
    """The reason, or "" for a name that only has the look of HTCondor's, or None."""
    key = name.upper()
    return next((why for family, why in _FAMILIES.items() if re.fullmatch(family, key)), None)
