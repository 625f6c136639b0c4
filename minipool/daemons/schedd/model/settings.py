"""The schedd's settings, read once so that no decision consults the configuration."""

import math

from minipool.daemons.schedd.model.policy import Rule, system_rules
from minipool.languages.config import Config
from minipool.languages.config.groups import named_groups

SECONDS_PER_DAY = 86_400


def _limit(config: Config, name: str) -> float:
    return max(config.integer(name), 0) if config.text(name) else math.inf


class Settings:
    def __init__(self, config: Config) -> None:
        self.stamp = config.stamp
        self.name = config.text("SCHEDD_NAME") or ""
        self.dedicated_name = f"DedicatedScheduler@{self.name}"
        self.uid_domain = config.text("UID_DOMAIN") or ""
        self.filesystem_domain = config.text("FILESYSTEM_DOMAIN") or ""
        self.groups = named_groups(config)
        self.lease = config.integer("JOB_DEFAULT_LEASE_DURATION")
        self.periodic_interval = config.real("PERIODIC_EXPR_INTERVAL")
        self.system_rules: list[Rule] = system_rules(config)
        self.machine_attributes = config.text("SYSTEM_JOB_MACHINE_ATTRS") or ""
        self.machine_history = config.integer("SYSTEM_JOB_MACHINE_ATTRS_HISTORY_LENGTH")
        self.shutdown_timeout = config.real("SHUTDOWN_GRACEFUL_TIMEOUT")
        self.history_jobs = config.integer("MAX_HISTORY_JOBS")
        self.history_seconds = config.real("HISTORY_RETENTION_DAYS") * SECONDS_PER_DAY
        self.max_jobs_per_owner = _limit(config, "MAX_JOBS_PER_OWNER")
        self.max_jobs_per_submission = _limit(config, "MAX_JOBS_PER_SUBMISSION")
        # None releases a gang's claims at once; 0, as in HTCondor, keeps them until needed.
        self.unused_claim_timeout = (
            config.real("UNUSED_CLAIM_TIMEOUT") if config.text("UNUSED_CLAIM_TIMEOUT") else None
        )
