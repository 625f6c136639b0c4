"""A job's container image: where it comes from, and whether the executable is part of it."""

import os
import re
from functools import partial

from minipool.errors import SubmitError
from minipool.languages.submit import values
from minipool.languages.submit.columns import Column, Values, each, entries
from minipool.languages.submit.programs import MPI_SCRIPTS
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.rules.files import full_path
from minipool.protocol.codes import GANG_UNIVERSES, Universe

IMAGE_COMMANDS = ("container_image", "docker_image")
OPTIONS = (
    *("container_target_dir", "transfer_container"),
    *("docker_network_type", "docker_override_entrypoint", "docker_pull_policy"),
)
REGISTRIES = ("docker", "oras", "library")  # the runtime pulls from these itself
_SYSTEM_FOLDER = re.compile(r"/(s?bin|usr)/")


def has_image(draft: Draft) -> bool:
    return any(command in draft.commands for command in IMAGE_COMMANDS)


def in_image(draft: Draft) -> Values:
    """Whether each job runs in a container."""
    return each(lambda *wanted: any(wanted), draft["WantContainer"], draft["WantDocker"])


def set_container(draft: Draft) -> None:
    commands = draft.commands
    images = [commands.text(command) for command in IMAGE_COMMANDS]
    if "universe" in commands:
        commands.each("universe", _check_named_universe, commands.text("universe"), *images)
    if not has_image(draft):
        for command in filter(commands.__contains__, OPTIONS):
            commands.warn(command, "has no effect without container_image or docker_image")
        return
    command = next(filter(commands.__contains__, IMAGE_COMMANDS))
    commands.each(command, _check_images, draft["JobUniverse"], *images)
    commands.each("container_target_dir", _check_target, draft["ContainerTargetDir"])
    commands.each(
        "docker_network_type", _check_network, draft["JobUniverse"], draft["DockerNetworkType"]
    )
    draft.set("DockerImage", commands.convert("docker_image", _docker_name))
    draft.set("WantDocker", draft.has("DockerImage"))
    if "container_image" in commands:
        _set_image(draft)
    if "transfer_executable" not in commands:
        job = (commands.text("executable"), in_image(draft))
        draft.set("TransferExecutable", commands.each("executable", partial(_is_sent, draft), *job))


def send_image(draft: Draft) -> None:
    """Lists an image among the inputs. Last, or other rules would see a wish for a sandbox."""
    if "container_image" in draft.commands:
        job = (draft["TransferInput"], draft["ContainerImageFullPath"])
        draft.set("TransferInput", draft.commands.each("container_image", with_image, *job))


def with_image(inputs: str | None, image: str | None) -> str | None:
    if not image or image in (inputs or "").split(","):
        return inputs
    return f"{inputs},{image}" if inputs else image


def _check_named_universe(universe: str, container: str, docker: str) -> None:
    if universe.lower() in ("container", "docker") and not (container or docker):
        raise SubmitError(f"name the image with {universe.lower()}_image = IMAGE")


def _check_images(universe: int, container: str, docker: str) -> None:
    if container and docker:
        raise SubmitError("cannot be given together with docker_image; keep one of the two")
    if (container or docker) and universe not in (Universe.VANILLA, *GANG_UNIVERSES):
        raise SubmitError(
            "works only in the container, docker, vanilla, mpi and parallel universes"
        )


def _check_target(folder: str | None) -> None:
    if folder and not (folder.startswith("/") and os.path.normpath(folder).strip("/")):
        raise SubmitError("must be the full path of a folder in the container, such as /srv")


def _check_network(universe: int, network: str | None) -> None:
    if network == "none" and universe in GANG_UNIVERSES:
        raise SubmitError("the nodes of a gang need the network to reach one another")


def _docker_name(text: str) -> str:
    return values.unquoted(text).removeprefix("docker://")


def _is_sent(draft: Draft, text: str, inside: bool) -> bool | None:
    """False for an executable that is the image's: a system's program, or one that is not here."""
    name = values.unquoted(text)
    if not inside or "$$(" in name:
        return None
    if not name or _SYSTEM_FOLDER.match(name):
        return False
    if os.path.exists(full_path(draft.cwd, name)) or name.find("/") > 0 or name in MPI_SCRIPTS:
        return None
    if "/" not in name:
        draft.commands.warn(
            "executable", f"there is no file {name} here, so the image must have it"
        )
    # A dry run shows the path that HTCondor would look for.
    return None if draft.commands.notes.dry_run and "/" not in name else False


def _set_image(draft: Draft) -> None:
    commands = draft.commands
    sendable = (
        draft["ShouldTransferFiles"],
        commands.convert("transfer_container", values.boolean),
    )
    job = (commands.text("container_image"), draft["Iwd"], *sendable)
    described = commands.each("container_image", _describe, *job)
    for name in {name: None for ad in entries(described) for name in ad}:
        column = Column(ad.get(name) for ad in entries(described))
        draft.set(name, column if type(described) is Column else column[0])
    if any("://" in (path or "") for path in entries(draft["ContainerImageFullPath"])):
        send_image(draft)  # at once, for the rules on URLs


def _describe(text: str, iwd: str, transfer: str, wants_sent: bool | None) -> dict[str, object]:
    if not (image := values.unquoted(text)):
        return {}
    scheme, is_url, _ = image.partition("://")
    kind = "SIF" if image.endswith(".sif") else "SandboxImage"
    attributes: dict[str, object] = {"WantContainer": True}
    if is_url and scheme in REGISTRIES:
        kind = "DockerImage" if scheme == "docker" else "SIF"
        attributes |= {"ContainerImage": image, "ContainerImageSource": scheme}
    elif is_url and (transfer == "NO" or wants_sent is False):
        raise SubmitError("an image at a URL must be transferred; allow that, or download it first")
    elif not is_url and (
        transfer == "NO"
        or wants_sent is False
        or (not wants_sent and image.startswith("/cvmfs/"))
        or (not wants_sent and os.path.isdir(full_path(iwd, image)))
    ):
        attributes |= {"ContainerImage": full_path(iwd, image), "ContainerImageSource": "local"}
    elif "," in image:
        raise SubmitError("a file with a comma in its name cannot be transferred; rename it")
    else:
        image = image.rstrip("/")
        attributes |= {"ContainerImage": os.path.basename(image), "ContainerImageFullPath": image}
        attributes["ContainerImageSource"] = scheme if is_url else "cedar"
    return attributes | {f"Want{kind}": True}
