"""The codes by which `why` names the constraint that a slot fails."""

JOB_REQUIREMENTS = "job_requirements"
MACHINE_START = "machine_start"
SCHEDULER_NAME = "dedicated_scheduler_name"
SCHEDULING_GROUP = "scheduling_group"
NO_CRIU = "no_criu"
GPU_PROPERTIES = "gpu_properties"
RESOURCES = "resources"
