"""The universe, a gang's size, and the commands that minipool cannot honour."""

from minipool.errors import SubmitError
from minipool.languages.submit import values
from minipool.languages.submit.columns import Column, entries
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.unsupported import INERT_ATTRIBUTES, UNSUPPORTED
from minipool.protocol.attributes import MAX_NODES
from minipool.protocol.codes import GANG_UNIVERSES, Universe

_NUMBERS = {
    "vanilla": Universe.VANILLA,
    "parallel": Universe.PARALLEL,
    "mpi": Universe.MPI,
    "standard": Universe.STANDARD,
    "scheduler": Universe.SCHEDULER,
    "local": Universe.LOCAL,
    "container": Universe.VANILLA,
    "docker": Universe.VANILLA,
    "grid": Universe.GRID,
    "java": Universe.JAVA,
    "vm": Universe.VM,
}
_BY_NUMBER = {str(number): name for name, number in reversed(_NUMBERS.items())}
_REFUSED = {
    "grid": "minipool sends no jobs to other systems; use universe = vanilla",
    "java": "use universe = vanilla, with java as the executable",
    "vm": "minipool runs no virtual machines",
}
_named_universe = values.choice(*_NUMBERS)
_node_count = values.integer_between(1, MAX_NODES)


def set_universe(draft: Draft) -> None:
    commands = draft.commands
    names = commands.convert("universe", lambda text: _named_universe(_BY_NUMBER.get(text, text)))
    for name in dict.fromkeys(entries(names)):
        if name in _REFUSED:
            commands.refuse("universe", f"{name} is not supported: {_REFUSED[name]}")
    draft.set("JobUniverse", commands.each("universe", _NUMBERS.get, names))
    universes = set(entries(draft["JobUniverse"]))
    if universes.isdisjoint(GANG_UNIVERSES):
        _warn_of_gang_commands(draft)
    elif len(universes) > 1:
        raise commands.error("universe", "a parallel job cannot share a file with other universes")
    else:
        _set_nodes(draft)
    if Universe.STANDARD in universes:
        mode = draft["CheckpointPlatformMode"]
        commands.each("checkpoint_platform", _check_image_platform, draft["JobUniverse"], mode)


def report_unsupported(draft: Draft) -> None:
    """Refuse or warn of each such command. A dry run still shows what HTCondor would set."""
    commands = draft.commands
    for command in commands:
        if command not in UNSUPPORTED or command not in commands:
            continue
        refused, why = UNSUPPORTED[command]
        if command in INERT_ATTRIBUTES:
            attribute, convert = INERT_ATTRIBUTES[command]
            draft.set(attribute, commands.convert(command, convert))
        texts = set(entries(commands.text(command))) - {""}
        if all(values.is_true(text) is False or text.lower() == "never" for text in texts):
            continue
        if refused:
            commands.refuse(command, f"not supported: {why}")
        else:
            commands.warn(command, f"has no effect: {why}")


def _set_nodes(draft: Draft) -> None:
    commands = draft.commands
    nodes = commands.convert("machine_count", _node_count)
    if None in entries(nodes):
        proc = nodes.index(None) if type(nodes) is Column else None
        raise commands.error("universe", "say how many nodes with machine_count = N", proc)
    draft.set_node_count(nodes)


def _warn_of_gang_commands(draft: Draft) -> None:
    commands = draft.commands
    for command in ("machine_count", "mpi_ranks_per_slot", "mpi_placement"):
        if commands.text(command) not in ("", "1"):
            commands.warn(command, "has no effect outside universe = mpi and universe = parallel")


def _check_image_platform(universe: int, mode: str | None) -> None:
    if universe == Universe.STANDARD and mode in ("arch", "any"):
        raise SubmitError(
            f"{mode} is not safe in universe standard, whose process images need their "
            "processor's features; use compatible or exact"
        )
