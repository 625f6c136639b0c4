"""The commands that minipool honours, and the names of all that it knows.

A command is known by its first name here, in lower case. One that only sets an attribute needs
nothing but its row in `protocol/attributes.py`.
"""

from collections.abc import Callable

from minipool.languages.submit import values
from minipool.languages.submit.cluster import Plain
from minipool.languages.submit.unsupported import UNSUPPORTED
from minipool.protocol.attributes import ATTRIBUTES, MAX_NODES, Attribute

Converter = Callable[[str], Plain]

_BY_TYPE: dict[str, Converter] = {
    "boolean": values.boolean,
    "condition": values.condition,
    "count": values.whole_amount,
    "duration": values.duration,
    "expression": values.expression,
    "files": values.file_list,
    "integer": values.integer,
    "jobs": values.job_ids,
    "kilobytes": values.kilobytes,
    "megabytes": values.megabytes,
    "number": values.amount,
    "seconds": values.seconds,
    "signal": values.signal_name,
    "text": values.unquoted,
}
_BY_COMMAND: dict[str, Converter] = {
    "dag_node_name": str,
    "gpus_minimum_runtime": values.cuda_version,
    "mpi_ranks_per_slot": values.integer_between(1, MAX_NODES),
    "should_transfer_files": values.choice("YES", "NO", "IF_NEEDED", true="YES", false="NO"),
    "transfer_input_files": lambda text: values.file_list(text) or None,
}


def converter(attribute: Attribute) -> Converter:
    """What reads the text of an attribute's command. A type may also be `a/b/c` or `0..255`."""
    if attribute.command in _BY_COMMAND:
        return _BY_COMMAND[attribute.command]
    if "/" in attribute.type:
        return values.choice(*attribute.type.split("/"))
    if ".." in attribute.type:
        return values.integer_between(*map(int, filter(None, attribute.type.split(".."))))
    return _BY_TYPE[attribute.type]


COMPOUND = """
    arguments environment error executable getenv initialdir input log output shell
    concurrency_limits hold machine_count requirements retry_until skip_filechecks universe
    require_gpus gpus_maximum_capability gpus_minimum_capability gpus_minimum_memory
    gpus_minimum_runtime retry_request_memory retry_request_memory_increase retry_request_memory_max
    container_image docker_image transfer_container
    allow_arguments_v1 allow_environment_v1
""".split()  # noqa: SIM905
"""Commands that the rule modules read. The last two ask for what is always allowed."""

SET_BY: dict[str, list[Attribute]] = {}
"""The attributes that each command sets."""
for _row in ATTRIBUTES.values():
    if _row.command:
        SET_BY.setdefault(_row.command, []).append(_row)

SIMPLE: dict[str, tuple[str, Converter]] = {
    command: (row.name, converter(row))
    for command, (row, *_) in SET_BY.items()
    if command not in COMPOUND
}
"""Commands that each set one attribute, whose name they also go by."""

_OTHER_NAMES = {
    "accounting_group": ("accountinggroup",),
    "arguments": ("args", "arguments2"),
    "concurrency_limits": ("concurrencylimits",),
    "environment": ("env", "environment2"),
    "error": ("stderr",),
    "executable": ("cmd",),
    "getenv": ("get_env",),
    "initialdir": ("initial_dir", "iwd", "job_iwd"),
    "input": ("stdin",),
    "job_max_vacate_time": ("kill_sig_timeout",),
    "log": ("userlog",),
    "machine_count": ("machinecount", "node_count", "nodecount"),
    "max_idle": ("materialize_max_idle",),
    "output": ("stdout",),
    "priority": ("prio",),
    "rank": ("preferences",),
    "require_gpus": ("requiregpus",),
    "transfer_input_files": ("transferinputfiles",),
    "transfer_output_files": ("transferoutputfiles",),
    "universe": ("jobuniverse",),
}
_OWN_NAMES = {command: (command, name.lower()) for command, (name, _) in SIMPLE.items()}
NAMES: dict[str, tuple[str, ...]] = {
    command: (*_OWN_NAMES.get(command, (command,)), *_OTHER_NAMES.get(command, ()))
    for command in (*SIMPLE, *COMPOUND, *UNSUPPORTED)
}
"""Each command's names; where several are set, the first wins."""

_COMMANDS = {name: command for command, names in NAMES.items() for name in names}


def attribute_of(command: str) -> str:
    """The attribute that holds a command's value."""
    return SET_BY[command][0].name


def macro_name(name: str) -> str:
    return "MY." + name[1:] if name.startswith("+") else name


def command_named(name: str) -> str | None:
    """The command that a lower-case macro name sets, if any."""
    open_ended = name.startswith(("my.", "request_")) and name not in ("my.", "request_")
    return _COMMANDS.get(name, name if open_ended else None)
