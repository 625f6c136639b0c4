"""The node-wide settings, read once for each configuration."""

from minipool.languages.config import Config


class Settings:
    def __init__(self, config: Config) -> None:
        self.polling_interval = config.real("POLLING_INTERVAL")
        self.update_interval = config.real("UPDATE_INTERVAL")
        self.console_devices = config.names("CONSOLE_DEVICES")
        self.claim_worklife = config.integer("CLAIM_WORKLIFE")
        self.no_claim_shutdown = config.real("STARTD_NOCLAIM_SHUTDOWN")
        self.memory_limit_factor = config.real("MEMORY_LIMIT_FACTOR")
        self.enforce_cgroups = config.boolean("ENFORCE_CGROUPS")
        self.cpu_bind = "cores" if config.boolean("ASSIGN_CPU_AFFINITY") else "none"
        self.max_processes_per_cpu = config.integer("MAX_PROCESSES_PER_CPU")
        self.remove_grace = config.real("REMOVE_GRACE_TIME")
        self.shutdown_grace = config.real("SHUTDOWN_GRACEFUL_TIMEOUT")
        self.checkpoint_interval = config.real("CHECKPOINT_INTERVAL")
        self.probe_interval = config.real("CHECKPOINT_PLATFORM_PROBE_INTERVAL")
        platform = config.text("CHECKPOINT_PLATFORM") or ""
        self.platform = " ".join(platform.replace('"', "").split())
        self.criu = (config.text("CRIU") or "criu").strip()
        self.transfer_plugins = config.names("FILETRANSFER_PLUGINS")
        self.url_limits = (
            config.real("URL_TRANSFER_TIMEOUT"),
            config.integer("URL_TRANSFER_RETRIES"),
            config.real("MAX_FILE_TRANSFER_PLUGIN_LIFETIME"),
        )
        self.apptainer = (config.text("SINGULARITY") or "").strip()
        self.image_cache_size = config.integer("DOCKER_IMAGE_CACHE_SIZE")
        self.filesystem_domain = (config.text("FILESYSTEM_DOMAIN") or "").strip()
