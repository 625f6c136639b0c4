"""Describes a job's container to the starter."""

import posixpath
from collections.abc import Iterable

from minipool.daemons.startd.settings import Settings
from minipool.languages.classad import ClassAd
from minipool.protocol import starter
from minipool.protocol.job_ad import plan
from minipool.protocol.job_ad.environment import job_environment
from minipool.protocol.transfer import Site


def put_in_container(
    program: starter.Program,
    job: ClassAd,
    settings: Settings,
    site: Site | None,
    home: str | None,
    gpu_variables: Iterable[str],
) -> None:
    """Gives the program its `container`. `site` is its sandbox."""
    is_docker = job.boolean("WantDocker")
    brings_program = job.get("TransferExecutable") is not False
    if not brings_program and "/" not in (name := job.string("Cmd")):
        program.executable = program.argv[0] = name  # for the image's PATH
    own = job_environment({"Environment": job.get("Environment")})
    scope = [job.string("Owner")]
    if job.string("DockerPullPolicy").lower() == "always":
        scope += [str(job.integer("ClusterId")), str(job.integer("QDate"))]
    pools = [name for name in program.environment if name.startswith(("_CONDOR_", "MINIPOOL_"))]
    program.container = starter.Container(
        settings.apptainer,
        f"docker://{job.string('DockerImage')}" if is_docker else _image(job, program, site),
        " ".join(scope),
        settings.image_cache_size,
        [*own, *pools, *gpu_variables, *starter.THREAD_VARIABLES],
        [home] if home and site is None else [],
        job.string("ContainerTargetDir"),
        brings_program,
        keeps_entry_point=is_docker and not job.boolean("DockerOverrideEntrypoint"),
        gpus=bool(program.environment.get("_CONDOR_AssignedGPUs")),
        network=job.string("DockerNetworkType").lower() != "none",
    )


def _image(job: ClassAd, program: starter.Program, site: Site | None) -> str:
    if not (sent := job.string("ContainerImageFullPath")):
        image = job.string("ContainerImage")
        return image if "://" in image else posixpath.join(program.directory, image)
    return posixpath.join(program.directory, plan.arrival_name(site.ad, sent) if site else sent)
