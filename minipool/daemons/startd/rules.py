"""The part of a slot's ad that the configuration gives: its policy and its own attributes."""

from typing import NamedTuple

from minipool.checkpoint.platform import DEFAULT_PLATFORM_CHECK, site_platform_check
from minipool.daemons.startd.node import MEASURED
from minipool.languages.classad import ClassAd, Expr
from minipool.languages.config import Config
from minipool.languages.config.slots import SlotSpec, slot_attributes, slot_config

_BY_UNIVERSE = ("WANT_SUSPEND", "SUSPEND", "CONTINUE", "PREEMPT", "WANT_VACATE", "KILL")

# Each setting's attribute. Policies refer to one another by these names, in any letter case.
ATTRIBUTES = {
    "START": "Start",
    "RANK": "Rank",
    "IS_OWNER": "IsOwner",
    "IS_VALID_CHECKPOINT_PLATFORM": "IsValidCheckpointPlatform",
    "MaxJobRetirementTime": "MaxJobRetirementTime",
    "MachineMaxVacateTime": "MachineMaxVacateTime",
    **{name: name if "_" in name else name.title() for name in _BY_UNIVERSE},
    **{f"{name}_VANILLA": f"{name}_VANILLA" for name in _BY_UNIVERSE},
    **{name: name for name in ("WANT_HOLD", "WANT_HOLD_REASON", "WANT_HOLD_SUBCODE")},
    "SLOT_WEIGHT": "SlotWeight",
}

_BUILT_IN = {
    "Requirements": {"expr": "Start && IsValidCheckpointPlatform"},
    "IsValidCheckpointPlatform": {"expr": DEFAULT_PLATFORM_CHECK},
    "Rank": 0.0,
}
_TRIGGERS = ("IsOwner", "WANT_SUSPEND", "Preempt", "Kill")
_NODE_FACTS = {
    "Arch": "ARCH",
    "OpSys": "OPSYS",
    "FileSystemDomain": "FILESYSTEM_DOMAIN",
    "UidDomain": "UID_DOMAIN",
}


class Rules(NamedTuple):
    ad: ClassAd
    origins: dict[str, str]  # by attribute, for those that the user set
    latches: dict[str, Expr]
    needs_polling: bool  # the policy can act by itself, so it must be polled
    reads_measured: bool  # it reads what must be measured


def read_rules(config: Config, spec: SlotSpec, node_ad: ClassAd) -> Rules:
    own = slot_config(config, spec)
    ad = ClassAd(_BUILT_IN, node_ad)
    ad.update({name: (config.text(fact) or "").strip() for name, fact in _NODE_FACTS.items()})
    origins = {"CheckpointPlatform": config.origin("CHECKPOINT_PLATFORM")}
    for name, attribute in slot_attributes(config, spec).items():
        ad[name], origins[name] = attribute.plain, attribute.origin
    for setting, name in ATTRIBUTES.items():
        if own.expr(setting) is not None:
            ad[name], origins[name] = own.plain(setting), own.origin(setting)
    if (check := own.expr("IS_VALID_CHECKPOINT_PLATFORM")) is not None:
        ad["IsValidCheckpointPlatform"] = {"expr": site_platform_check(str(check))}
    del ad["CheckpointPlatform"]  # checkpoints are stamped with the node's, so none may hide it
    known = {name: str(origin) for name, origin in origins.items() if origin}
    ad["ConfigOrigins"] = [f"{name}={origin}" for name, origin in known.items()]
    latches = {name: expr for name in own.names("STARTD_LATCH_EXPRS") if (expr := own.expr(name))}
    triggers = (ad.get(name + suffix) for name in _TRIGGERS for suffix in ("", "_VANILLA"))
    configured = [name for name in known if isinstance(ad.get(name), dict)]
    reads_measured = bool(latches or ad.dependencies(configured).own & MEASURED)
    return Rules(ad, known, latches, reads_measured or any(triggers), reads_measured)


def submit_side_rules(node_ad: ClassAd) -> Rules:
    """The rules of the submit-side slot, which takes every job and evicts none."""
    ad = ClassAd({"Requirements": True, "WANT_VACATE": True, "MachineMaxVacateTime": 600}, node_ad)
    return Rules(ad, {}, {}, needs_polling=False, reads_measured=False)
