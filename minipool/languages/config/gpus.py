"""Which GPUs a node's settings ask for: some by name, a number of them, or all that are found."""

import json
from typing import NamedTuple

from minipool.languages.macros import MacroError
from minipool.wording import excerpt

GPUS = "GPUs"
DISCOVERY_PROGRAM = "condor_gpu_discovery"
LOCAL_NODES_SETTING = "LOCAL_NODES_GPUS"  # no user's: `up` tells each node of the others here
MAX_GPUS = 1024

_NAMINGS = ("-uuid", "-short-uuid", "-by-index")
# These ask for what is advertised anyway, or for another way to ask the same driver.
_IMPLIED = "-properties -extra -nested -not-nested -mixed -hetero -cuda -nvcuda -cudart"
_OPTIONS = ("-repeat", "-divide", "-packed", "-device", *_NAMINGS, *_IMPLIED.split())


class GpuSetting(NamedTuple):
    """With `listed` None the GPUs are discovered, and the rest are that program's options."""

    listed: int | list[str] | None = None
    copies: int = 1  # how many jobs may share a device
    divide: bool = False  # each advertises its part of the memory
    packed: bool = False  # one device is filled before the next
    only: str = ""  # these devices, written as in CUDA_VISIBLE_DEVICES
    naming: str = "-uuid"


class NodeGroup(NamedTuple):
    """Nodes of one host that have their GPUs from the same line, and so divide them."""

    machines: list[str]
    setting: GpuSetting


def discovery_options(words: list[str]) -> GpuSetting:
    """Reads the arguments of condor_gpu_discovery, which may be shortened."""
    setting, words = GpuSetting(), words[::-1]
    while words:
        option = _option(words.pop())
        has_value = bool(words) and not words[-1].startswith("-")
        if option in ("-repeat", "-divide"):
            count = words.pop() if has_value else str(max(setting.copies, 2))
            if not (count.isdecimal() and len(count) < 5 and 0 < int(count) <= MAX_GPUS):
                raise MacroError(f"{option} takes a number from 1 to {MAX_GPUS}")
            setting = setting._replace(copies=int(count), divide=option == "-divide")
        elif option == "-device":
            if not has_value:
                raise MacroError("-device takes the numbers or UUIDs of GPUs")
            setting = setting._replace(only=f"{setting.only},{words.pop()}".lstrip(","))
        elif option == "-packed":
            setting = setting._replace(packed=True)
        elif option in _NAMINGS:
            setting = setting._replace(naming=option)
    return setting


def _option(word: str) -> str:
    word = word.replace("--", "-", 1)
    meant = [option for option in _OPTIONS if option.startswith(word)]
    if word in meant or len(meant) == 1:
        return min(meant, key=len)
    usable = "-repeat N, -divide N, -packed or -device LIST"
    raise MacroError(f"GPU discovery has no option {excerpt(word)} here; use {usable}")


def groups_to_text(groups: list[NodeGroup]) -> str:
    return json.dumps(groups).replace("$", "$(DOLLAR)")


def groups_from_text(text: str) -> list[NodeGroup]:
    return [NodeGroup(machines, GpuSetting(*setting)) for machines, setting in json.loads(text)]
