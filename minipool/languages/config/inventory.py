"""Asks the host which devices of a custom resource it has."""

import os
import re

from minipool.languages.macros import MacroError, Origin
from minipool.languages.macros.sources import command_text


def take_inventory(resource: str, command: str, origin: Origin | None) -> str:
    """A count or a list of devices, as MACHINE_RESOURCE_<name> would give it."""
    if os.path.basename(command.split()[0]) == "condor_gpu_discovery":
        return ", ".join(_gpus(origin)) or "0"
    pattern = rf'^\s*Detected{re.escape(resource)}\s*=\s*"?([^"\r\n]*)'
    match = re.search(pattern, command_text(command, origin), re.IGNORECASE | re.MULTILINE)
    if not match:
        raise MacroError(f"{command} printed no line `Detected{resource} = ...`", origin)
    return match[1].strip() or "0"


def _gpus(origin: Origin | None) -> list[str]:
    """The UUIDs of the NVIDIA devices that this process may use."""
    if not any(os.access(f"{folder}/nvidia-smi", os.X_OK) for folder in os.get_exec_path()):
        return []
    listing = command_text("nvidia-smi --query-gpu=uuid --format=csv,noheader", origin)
    devices = [line for line in listing.split() if line.startswith("GPU-")]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return devices
    allowed = visible.replace(",", " ").split()
    return [
        device
        for index, device in enumerate(devices)
        if str(index) in allowed or device.startswith(tuple(allowed))
    ]
