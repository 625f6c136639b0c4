"""The node-wide settings, read once for each configuration."""

from typing import NamedTuple

from minipool.languages.config import Config


class Settings(NamedTuple):
    polling_interval: float
    update_interval: float
    console_devices: list[str]
    claim_worklife: int
    no_claim_shutdown: float
    memory_limit_factor: float
    enforce_cgroups: bool
    remove_grace: float
    shutdown_grace: float
    checkpoint_interval: float
    probe_interval: float
    platform: str
    criu: str
    filesystem_domain: str

    @classmethod
    def read(cls, config: Config) -> "Settings":
        return cls(
            polling_interval=config.real("POLLING_INTERVAL"),
            update_interval=config.real("UPDATE_INTERVAL"),
            console_devices=config.names("CONSOLE_DEVICES"),
            claim_worklife=config.integer("CLAIM_WORKLIFE"),
            no_claim_shutdown=config.real("STARTD_NOCLAIM_SHUTDOWN"),
            memory_limit_factor=config.real("MEMORY_LIMIT_FACTOR"),
            enforce_cgroups=config.boolean("ENFORCE_CGROUPS"),
            remove_grace=config.real("REMOVE_GRACE_TIME"),
            shutdown_grace=config.real("SHUTDOWN_GRACEFUL_TIMEOUT"),
            checkpoint_interval=config.real("CHECKPOINT_INTERVAL"),
            probe_interval=config.real("CHECKPOINT_PLATFORM_PROBE_INTERVAL"),
            platform=" ".join((config.text("CHECKPOINT_PLATFORM") or "").replace('"', "").split()),
            criu=(config.text("CRIU") or "criu").strip(),
            filesystem_domain=(config.text("FILESYSTEM_DOMAIN") or "").strip(),
        )
