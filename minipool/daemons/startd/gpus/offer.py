"""The GPUs that one node offers: how its slots describe them, and which go to a claim."""

import re
from collections import Counter
from collections.abc import Sequence

from minipool.daemons.startd.gpus.devices import Discovery, cuda_name, deal
from minipool.languages.classad import ClassAd, is_true, parse, unparse
from minipool.languages.config import Config
from minipool.languages.config.gpus import LOCAL_NODES_SETTING, NodeGroup, groups_from_text
from minipool.languages.config.slots import gpu_setting
from minipool.protocol.message import Ad

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_TURNED_OFF = "STARTD_DETECT_GPUS or MACHINE_RESOURCE_NAMES leaves them out"
_SUITS = parse("countMatches(MY.RequireGPUs, {TARGET.Device})")


class GpuOffer:
    """`units` has a name for each GPU that a job can be given, so a shared device is repeated."""

    def __init__(
        self, machine: str, config: Config, found: Discovery | None, visible: str | None
    ) -> None:
        """`found` is None until the first discovery ends. `visible` is the pool's own limit."""
        self.setting = setting = gpu_setting(config)
        self.found = (setting and found) or Discovery()
        self.visible = visible
        self.units: list[str] = []
        self.problem = self.found.problem if setting else _TURNED_OFF
        # Where the pool hands out GPUs, or may yet, a job sees only those that it was given.
        self.is_managed = setting is not None and (
            setting.listed is not None or self.found.has_driver or visible is not None
        )
        if setting and found:
            siblings = config.text(LOCAL_NODES_SETTING)
            groups = groups_from_text(siblings) if siblings else [NodeGroup([machine], setting)]
            dealt = deal(groups, found, visible)
            self.units = dealt[machine]
            if not any(dealt.values()):
                self.problem = self._why_none()
            elif not found.has_driver:  # they are listed, and may be another maker's
                self.problem = ""
        # A site that describes its devices itself, in STARTD_ATTRS, is taken at its word.
        by_site = any(name.lower().endswith("availablegpus") for name in config.defined())
        self._properties = {u: {"Id": u} if by_site else self._describe(u) for u in self.units}

    def node_attributes(self) -> Ad:
        detected = ", ".join(device.uuid for device in self.found.devices)
        return {"DetectedGPUs": detected or None, "GPUsProblem": self.problem or None}

    def slot_attributes(self, units: Sequence[str], with_models: bool = False) -> Ad:
        """HTCondor's attributes for these devices: an ad for each, and what all have in common."""
        if all(len(properties) == 1 for properties in self._properties.values()):
            return {}
        ads = [self._properties.get(unit) or {"Id": unit} for unit in self._smallest_first(units)]
        names = [_attribute_name(ad["Id"]) for ad in ads]
        attributes: Ad = {"AvailableGPUs": {"expr": f"{{{', '.join(names)}}}"}}
        attributes.update(zip(names, map(_nested, ads), strict=True))
        for key, value in ads[0].items() if ads else ():
            if key != "Id" and all(ad.get(key) == value for ad in ads):
                attributes[f"GPUs_{key}"] = attributes[f"CUDA{key}"] = value
        if with_models and self.models(units):
            attributes["GPUsModels"] = list(map(self.model, self._smallest_first(units)))
        return attributes

    def model(self, unit: str) -> str:
        """The name of the resource that counts the devices of this one's model."""
        ad = self._properties[unit]
        return _attribute_name(f"{ad.get('DeviceName', '')} {ad.get('GlobalMemoryMb', 0)}MB")

    def models(self, units: Sequence[str]) -> dict[str, int]:
        """How many there are of each model, if they differ. The negotiator counts each apart."""
        counts = Counter(map(self.model, units))
        return dict(counts) if len(counts) > 1 else {}

    def choose(
        self, free: list[str], resources: dict[str, int], job: ClassAd, slot: ClassAd
    ) -> list[str]:
        """The free devices that suit a job and are of the models that it was matched with."""
        if not (self.setting and self.setting.packed):
            # The least used come first, and each once before any twice.
            left = Counter(free).most_common()
            free = [unit for turn in range(len(free)) for unit, count in left if turn < count]
        quota = {model: n for model in map(self.model, free) if (n := resources.get(model))}
        chosen: list[str] = []
        for unit in free:
            model = self.model(unit)
            if self._suits(unit, job, slot) and (not quota or quota.get(model)):
                chosen.append(unit)
                if quota:
                    quota[model] -= 1
        return chosen

    def own_name(self, name: str) -> str:
        """What a device is called now, which a claim may hold by a name from before a reconfig."""
        if name in self._properties:
            return name
        same = self.found.identity(name)
        return next((unit for unit in self.units if same & self.found.identity(unit)), name)

    def variables(self, units: Sequence[str]) -> dict[str, str]:
        """What shows a job these devices alone."""
        if not (units or self.is_managed):
            return {} if self.visible is None else {_VISIBLE: self.visible}
        names = list(dict.fromkeys(map(cuda_name, units)))  # CUDA refuses one that is repeated
        # CUDA would number the fastest first, and nvidia-smi goes by the bus.
        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if any(map(str.isdecimal, names)) else {}
        return {_VISIBLE: ",".join(names), **order}

    def _suits(self, unit: str, job: ClassAd, slot: ClassAd) -> bool:
        properties = self._properties[unit]
        if job.get("RequireGPUs") is None or len(properties) == 1:
            return True
        return is_true(_SUITS.evaluate(job, ClassAd({"Device": _nested(properties)}, slot)))

    def _describe(self, unit: str) -> Ad:
        devices = self.found.find(unit)
        properties = {"Id": unit, **(devices[0].properties if len(devices) == 1 else {})}
        if self.setting and self.setting.divide and "GlobalMemoryMb" in properties:
            properties["DeviceMemoryMb"] = properties["GlobalMemoryMb"]
            properties["GlobalMemoryMb"] //= self.setting.copies
        return properties

    def _smallest_first(self, units: Sequence[str]) -> list[str]:
        return sorted(units, key=lambda u: self._properties.get(u, {}).get("GlobalMemoryMb", 0))

    def _why_none(self) -> str:
        assert self.setting
        if self.setting.listed == 0:
            return "MACHINE_RESOURCE_GPUs is 0"
        if self.setting.listed is None and not self.found.devices:
            return self.found.problem
        limits = [f"-device {self.setting.only}"] if self.setting.only else []
        if self.visible is not None:
            limits.append(f'{_VISIBLE}="{self.visible}", with which the pool was started,')
        return f"{' and '.join(limits)} leaves none"


def _attribute_name(text: str) -> str:
    return "GPUs_" + re.sub(r"[^A-Za-z0-9]+", "_", text.strip())


def _nested(properties: Ad) -> Ad:
    fields = "; ".join(f"{key} = {unparse(value)}" for key, value in properties.items())
    return {"expr": f"[{fields}]"}
