"""Asks the host which devices of a custom resource it has."""

import re

from minipool.languages.macros import MacroError, Origin
from minipool.languages.macros.sources import command_text


def take_inventory(resource: str, command: str, origin: Origin | None) -> str:
    """A count or a list of devices, as MACHINE_RESOURCE_<name> would give it."""
    pattern = rf'^\s*Detected{re.escape(resource)}\s*=\s*"?([^"\r\n]*)'
    match = re.search(pattern, command_text(command, origin), re.IGNORECASE | re.MULTILINE)
    if not match:
        raise MacroError(f"{command} printed no line `Detected{resource} = ...`", origin)
    return match[1].strip() or "0"
