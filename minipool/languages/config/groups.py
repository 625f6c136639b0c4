"""Accounting groups, and the names of accounts: `[nice-user.][group.]user@domain`."""

from minipool.languages.config import Config
from minipool.languages.config.catalog import split_subsystem

NICE_GROUP = "nice-user"
NICE_PREFIX = f"{NICE_GROUP}."
_FACTOR = "GROUP_PRIO_FACTOR_"


def named_groups(config: Config) -> dict[str, str]:
    """The groups that the pool's settings name, as they spell them, by lower-case name."""
    config = config.narrowed(subsystem="NEGOTIATOR")
    settings = (split_subsystem(name)[1] for name in config.defined())
    weighted = [s[len(_FACTOR) :] for s in settings if s.upper().startswith(_FACTOR)]
    return {name.lower(): name for name in (*weighted, *config.names("GROUP_NAMES"), NICE_GROUP)}


def groups_of(account: str, groups: dict[str, str]) -> list[str]:
    """Those of `groups` that an account's name begins with, the outermost first."""
    name = account.lower()
    return sorted((groups[key] for key in groups if name.startswith(f"{key}.")), key=len)
