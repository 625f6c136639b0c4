"""Where a checkpoint may restart: the platform string, the default check, and their differences.

A platform is five words and then the processor's features, as in
`LINUX X86_64 6.x normal N/A ssse3 sse4_1`. No I/O: `probe` reads the real one.
"""

from itertools import takewhile
from typing import NamedTuple

_FIELDS = {
    "os": "operating system",
    "arch": "architecture",
    "kernel": "kernel series",
    "memory_model": "memory model",
    "address": "address field",
}

# What each of x86-64's levels 2, 3 and 4 adds, in Linux's names.
_LEVELS = (
    "cx16 lahf_lm pni popcnt sse4_1 sse4_2 ssse3",
    "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave",
    "avx512bw avx512cd avx512dq avx512f avx512vl",
)
_ADVERTISED = ("ssse3", "sse4_1", "sse4_2", "avx", "avx2", "avx512f", "avx512dq", "avx512_vnni")

_JOB, _SLOT = "TARGET.LastCheckpointPlatform", "MY.CheckpointPlatform"
_MODE = "TARGET.CheckpointPlatformMode"


def _features(platform: str) -> str:
    return rf'regexps("^(?:[^ ]+ *){{0,{len(_FIELDS)}}}(.*)", {platform}, "\\1")'


# IS_VALID_CHECKPOINT_PLATFORM where a site sets none. `differences` must agree with it.
DEFAULT_PLATFORM_CHECK = (
    f'{_JOB} =?= undefined || TARGET.NumCkpts =?= 0 || {_MODE} =?= "any" || {_JOB} =?= {_SLOT} || '
    f'({_MODE} =!= "exact" && '
    f"split({_JOB})[0] =?= split({_SLOT})[0] && split({_JOB})[1] =?= split({_SLOT})[1] && "
    f'({_MODE} =?= "arch" || stringListSubsetMatch({_features(_JOB)}, {_features(_SLOT)})))'
)


def site_platform_check(expression: str) -> str:
    """Wraps a site's own expression, so that it never stops a job that has no checkpoint."""
    return f"{_JOB} =?= undefined || ({expression})"


class Platform(NamedTuple):
    """The words of a platform string. A field that the text lacks is empty."""

    os: str
    arch: str
    kernel: str
    memory_model: str
    address: str
    features: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Platform":
        words = text.split()
        os, arch, kernel, memory_model, address = (words + [""] * len(_FIELDS))[: len(_FIELDS)]
        return cls(os, arch, kernel, memory_model, address, tuple(words[len(_FIELDS) :]))

    def __str__(self) -> str:
        words = (*(getattr(self, field) for field in _FIELDS), *self.features)
        return " ".join(filter(None, words))


def differences(checkpoint_text: str, slot_text: str, mode: str = "compatible") -> list[str]:
    """What keeps the checkpoint off the slot under `mode`; empty if nothing does.

    For a site's own check, `exact` lists every field that differs.
    """
    if mode == "any" or checkpoint_text == slot_text:
        return []
    saved, slot = Platform.parse(checkpoint_text), Platform.parse(slot_text)
    found = [
        f"the {_FIELDS[field]} is {getattr(saved, field) or 'missing'} in the checkpoint "
        f"and {getattr(slot, field) or 'missing'} on the slot"
        for field in (_FIELDS if mode == "exact" else ("os", "arch"))
        if getattr(saved, field) != getattr(slot, field)
    ]
    if mode != "arch" and (lacking := _beyond(saved, slot)):
        found.append(f"the slot lacks the processor {lacking}")
    if mode == "exact" and (extra := _beyond(slot, saved)):
        found.append(f"the slot has the further processor {extra}")
    if mode == "exact" and not found:
        found.append("the processor features are the same, but are written differently")
    return found


def processor_attributes(text: str) -> dict[str, bool | str]:
    """HTCondor's `has_avx2` and the like, and `Microarch`, for jobs' requirements."""
    platform = Platform.parse(text)
    has = set(platform.features)
    found: dict[str, bool | str] = {f"has_{name}": True for name in _ADVERTISED if name in has}
    if platform.arch == "X86_64":
        reached = takewhile(lambda level: has.issuperset(level.split()), _LEVELS)
        found["Microarch"] = f"x86_64-v{1 + len(list(reached))}"
    return found


def _beyond(first: Platform, second: Platform) -> str:
    names = [name for name in first.features if name not in second.features]
    return f"feature{'s' * (len(names) > 1)} {', '.join(names)}" if names else ""
