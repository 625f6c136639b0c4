"""condor_config_val and condor_version."""

import sys

from minipool.compat.flags import Arguments
from minipool.errors import MinipoolError
from minipool.languages.config.snapshot import config_in_force
from minipool.languages.macros.conditions import HTCONDOR_VERSION
from minipool.languages.submit.defaults import ARCH, OPSYS
from minipool.system.home import Home
from minipool.version import __version__

RELEASE = {
    "CondorVersion": f"$CondorVersion: {'.'.join(map(str, HTCONDOR_VERSION))} "
    f"minipool-{__version__} $",
    "CondorPlatform": f"$CondorPlatform: {ARCH}-{OPSYS} $",
}
_SUBSYSTEMS = ("master", "schedd", "startd", "collector", "negotiator")
_FLAGS = {
    "v|erbose": "Add where each value was set",
    "raw": "Leave macros unexpanded",
    "du|mp": "Every setting, or those with a NAME in their names",
    **{f"{name[:3]}|{name[3:]}": f"As the {name} sees it" for name in _SUBSYSTEMS},
    "n|ame MACHINE": "As that node of this host sees it",
}


def config_val(words: list[str]) -> int:
    arguments = Arguments(words, "condor_config_val [flags] NAME...", _FLAGS)
    home, machine, names = Home.locate(), arguments.last("name"), arguments.positional
    if machine and not home.config_snapshot(machine).exists():
        raise MinipoolError(f"-name {machine}: this host has no such node.")
    config = config_in_force(home, machine, (arguments.one_of(*_SUBSYSTEMS) or "").upper())
    dump, verbose, code = "dump" in arguments, "verbose" in arguments, 0
    if dump:
        known = sorted((macro.name for macro in config.table), key=str.lower)
        names = [name for name in known if any(w.lower() in name.lower() for w in names or [""])]
    elif not names:
        raise MinipoolError("Name a setting, or give -dump.")
    for name in names:
        macro = config.macro(name)
        value = macro.raw if macro and "raw" in arguments else config.expanded(name)
        if name.upper() == "CONDOR_HOST" and not value:
            host = home.contact().host
            print(f"{name} = {host}\n # at: <Detected>\n" if verbose else host)
            continue
        if macro is None or not (value or dump):
            print(f"Not defined: {name}", file=sys.stderr)
            code = 1
            continue
        print(f"{name} = {value or ''}" if dump or verbose else value)
        if verbose:
            origin = macro.origin
            where = f"{origin.file}, line {origin.line}" if origin and origin.line else origin
            print(f" # at: {where or '<Default>'}")
            print(f" # raw: {name} = {macro.raw}\n")
    return code


def version(words: list[str]) -> None:
    """Prints the HTCondor release whose language minipool reads, which programs test."""
    if Arguments(words, "condor_version", {}).positional:
        raise MinipoolError("It takes no arguments.")
    print(*RELEASE.values(), sep="\n")
