"""The negotiator's settings, read once for each configuration."""

from minipool.errors import MinipoolError
from minipool.languages.classad import Expr
from minipool.languages.config import Config
from minipool.languages.config.groups import NICE_PREFIX, named_groups
from minipool.scheduling.matching.dependencies import is_never
from minipool.scheduling.matching.job import SiteRanks
from minipool.scheduling.planning import POLICIES
from minipool.wording import with_origin


class Settings:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.policy = POLICIES[config.choice("DEDICATED_SCHEDULER_POLICY")]
        self.interval = config.real("NEGOTIATOR_INTERVAL")
        self.halflife = config.real("PRIORITY_HALFLIFE")
        is_limited = config.text("MAX_JOBS_RUNNING")
        self.max_jobs_running = max(config.integer("MAX_JOBS_RUNNING"), 0) if is_limited else None
        self.groups = named_groups(config)
        self.site = SiteRanks(
            config.expr("NEGOTIATOR_PRE_JOB_RANK"), config.expr("NEGOTIATOR_POST_JOB_RANK")
        )
        self.considers_preemption = config.boolean("NEGOTIATOR_CONSIDER_PREEMPTION")
        rule = config.expr("PREEMPTION_REQUIREMENTS")
        self.preemption_rule = rule if self.considers_preemption and not is_never(rule) else None
        self.preemption_rank = config.expr("PREEMPTION_RANK") if self.preemption_rule else None

    def expressions(self) -> list[Expr]:
        """The policy expressions in force. In each, MY is a slot and TARGET a job."""
        return [expr for expr in (*self.site, self.preemption_rule, self.preemption_rank) if expr]

    def factor(self, submitter: str) -> float:
        """The priority factor, where an administrator has not given one."""
        if submitter.startswith(NICE_PREFIX):
            return self.config.real("NICE_USER_PRIO_FACTOR")
        group = submitter.partition("@")[0]
        while group:
            if self.config.text(setting := f"GROUP_PRIO_FACTOR_{group}"):
                return self.config.real(setting)
            group = group.rpartition(".")[0]
        return self.config.real("DEFAULT_PRIO_FACTOR")

    def group(self, submitter: str) -> str | None:
        """The longest of GROUP_NAMES that the submitter's name begins with."""
        groups = self.config.names("GROUP_NAMES")
        within = (name for name in groups if submitter.lower().startswith(f"{name.lower()}."))
        return max(within, key=len, default=None)

    def surplus_setting(self, group: str) -> str:
        own = f"GROUP_ACCEPT_SURPLUS_{group}"
        return own if self.config.text(own) else "GROUP_ACCEPT_SURPLUS"

    def accepts_surplus(self, group: str) -> bool:
        return self.config.boolean(self.surplus_setting(group))

    def limit_setting(self, limit: str) -> str:
        """The name of the setting that gives a concurrency limit its size."""
        family, dot, _ = limit.upper().partition(".")
        names = [f"{limit.upper()}_LIMIT", *[f"CONCURRENCY_LIMIT_DEFAULT_{family}"] * len(dot)]
        return next(filter(self._is_number, names), "CONCURRENCY_LIMIT_DEFAULT")

    def _is_number(self, name: str) -> bool:
        """Whether a macro is a limit's size. A job may name any that merely ends in _LIMIT."""
        try:
            return bool(self.config.text(name)) and self.config.real(name) >= 0
        except MinipoolError:
            return False

    def cited(self, name: str) -> str:
        return with_origin(name, self.config.origin(name))
