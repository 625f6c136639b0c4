"""What a job asks of a slot, and the Requirements that follow."""

import re
from collections.abc import Callable

from minipool.errors import SubmitError
from minipool.languages.submit import values
from minipool.languages.submit.cluster import ASKS_FOR_CHECKPOINTS, Plain, checkpoints_files
from minipool.languages.submit.columns import each, transform
from minipool.languages.submit.defaults import requirements
from minipool.languages.submit.limits import MAX_MEMORY_RETRIES
from minipool.languages.submit.rules.attributes import drop_memory_default
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.vocabulary import NAMES
from minipool.wording import excerpt, nearest

_REQUESTS = {
    "request_cpus": ("RequestCpus", values.whole_amount),
    "request_memory": ("RequestMemory", values.megabytes),
    "request_disk": ("RequestDisk", values.kilobytes),
    "request_gpus": ("RequestGPUs", values.whole_amount),
}
# Many sites take a time limit as +RequestRuntime, which no machine has a stock of.
_NOT_EXTRA_RESOURCES = ("cpus", "memory", "disk", "memorydefaulted", "runtime", "walltime", "")
_STRING_OR_NAME = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"|(\w+)')


def set_requests(draft: Draft) -> None:
    commands = draft.commands
    for command in commands:
        if command in _REQUESTS:
            attribute, convert = _REQUESTS[command]
            requested = commands.convert(command, _unless_undefined(convert))
            draft.set(attribute, requested)
            if command == "request_memory":
                drop_memory_default(draft, requested)
        elif command.startswith("request_") and command not in NAMES:
            _set_custom_request(draft, command)
    _set_gpu_properties(draft)
    _set_memory_retries(draft)


def set_requirements(draft: Draft) -> None:
    commands = draft.commands
    command = "my.requirements" if "my.requirements" in commands else "requirements"
    wanted = commands.convert(command, lambda text: values.expression_text(values.condition(text)))
    names = [
        name[len("Request") :]
        for name in draft
        if name[:7].lower() == "request" and name[7:].lower() not in _NOT_EXTRA_RESOURCES
    ]

    def combined(
        text: str | None, universe: int, transfer: str, saves: bool, *asked: bool
    ) -> Plain:
        mentioned = {name.lower() for name in _STRING_OR_NAME.findall(text or "")}
        resources = [name for name, is_asked in zip(names, asked, strict=True) if is_asked]
        return {"expr": requirements(universe, transfer, resources, text or "", mentioned, saves)}

    asked = [transform(_is_amount, draft[f"Request{name}"]) for name in names]
    ways = (draft[name] for name in ("JobUniverse", "WhenToTransferOutput", *ASKS_FOR_CHECKPOINTS))
    saves = each(checkpoints_files, *ways)
    job = (wanted, draft["JobUniverse"], draft["ShouldTransferFiles"], saves, *asked)
    draft.replace("Requirements", commands.each(command, combined, *job))


def _is_amount(value: Plain) -> bool:
    if isinstance(value, dict):
        return value != {"expr": "undefined"}
    return type(value) in (int, float) and bool(value > 0)


def _unless_undefined(convert: Callable[[str], Plain]) -> Callable[[str], Plain]:
    return lambda text: None if text.lower() == "undefined" else convert(text)


def _set_custom_request(draft: Draft, command: str) -> None:
    commands = draft.commands
    resource = commands.setting(command).name[len("request_") :]
    if not resource.replace("_", "").isalnum():
        raise commands.error(command, "a resource's name has only letters, digits and _")
    if meant := nearest(resource, ("cpus", "memory", "disk", "gpus", "mem", "ram", "cores")):
        meant = {"mem": "memory", "ram": "memory", "cores": "cpus"}.get(meant, meant)
        cause = f"asks for a custom resource named {resource}; did you mean request_{meant}?"
        commands.warn(command, cause)
    draft.set(f"Request{resource}", commands.convert(command, _unless_undefined(values.amount)))


def _cuda_version(text: str) -> Plain:
    """11.2 is written 11020 in a GPU's properties."""
    if match := re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,2}))?", text):
        return int(match[1]) * 1000 + int(match[2] or 0) * 10
    return values.amount(text)


_GPU_PROPERTIES = {
    "gpus_minimum_capability": ("GPUsMinCapability", values.amount, "Capability >="),
    "gpus_maximum_capability": ("GPUsMaxCapability", values.amount, "Capability <="),
    "gpus_minimum_memory": ("GPUsMinMemory", values.megabytes, "GlobalMemoryMb >="),
    "gpus_minimum_runtime": ("GPUsMinRuntime", _cuda_version, "MaxSupportedVersion >="),
}


def _set_gpu_properties(draft: Draft) -> None:
    commands = draft.commands
    given = [command for command in ("require_gpus", *_GPU_PROPERTIES) if command in commands]
    if not given:
        return
    if "request_gpus" not in commands and "my.requestgpus" not in commands:
        commands.warn(given[0], "has no effect without request_gpus")
        return
    clauses = []
    for command in given:
        attribute, convert, test = _GPU_PROPERTIES.get(command, ("", values.condition, ""))
        value = commands.convert(command, convert)
        if attribute:
            draft.set(attribute, value)
        clauses.append(transform(_clause_maker(test), value))
    draft.set("RequireGPUs", commands.each(given[0], _conjunction, *clauses))


def _clause_maker(test: str) -> Callable[[Plain], str]:
    def clause(value: Plain) -> str:
        if value is None:
            return ""
        text = values.expression_text(value)
        return f"{test} ({text})" if test and isinstance(value, dict) else f"{test} {text}".strip()

    return clause


def _conjunction(*clauses: str) -> Plain:
    present = [clause for clause in clauses if clause]
    if len(present) > 1:
        present = [f"({clause})" for clause in present]
    return {"expr": " && ".join(present)} if present else None


def _set_memory_retries(draft: Draft) -> None:
    commands = draft.commands
    names = ("retry_request_memory", "retry_request_memory_increase", "retry_request_memory_max")
    if given := [name for name in names if name in commands]:
        first = transform(lambda mb: mb if type(mb) is int else None, draft["RequestMemory"])
        sizes = commands.each(given[0], _memory_retries, first, *map(commands.text, names))
        draft.set("RetryRequestMemory", sizes)


def _memory_retries(first: int | None, listed: str, increase: str, most: str) -> list[int] | None:
    """The megabytes to ask for at each retry."""
    if not (listed or increase or most):
        return None
    if listed and (increase or most):
        raise SubmitError("give either this list, or an increase and a maximum")
    if increase and not most:
        raise SubmitError("needs retry_request_memory_max too")
    if increase:
        sizes = _steps_up_to(first, increase, _next_size(most, first))
    else:
        sizes = []
        for text in (listed or most).split(",", MAX_MEMORY_RETRIES):
            sizes.append(_next_size(text.strip(), sizes[-1] if sizes else first))
    if len(sizes) > MAX_MEMORY_RETRIES:
        raise SubmitError(f"makes more than {MAX_MEMORY_RETRIES} retries; take larger steps")
    return sizes


def _steps_up_to(size: int | None, increase: str, most: int) -> list[int]:
    if size is None:
        raise SubmitError("needs a request_memory that is a plain size")
    step = values.megabytes(increase)
    sizes: list[int] = []
    while size < most and len(sizes) <= MAX_MEMORY_RETRIES:
        size = min(most, size + step if type(step) is int else _next_size(increase, size))
        sizes.append(size)
    return sizes


def _next_size(text: str, previous: int | None) -> int:
    """A size, or an expression in which RequestMemory is the `previous` one."""
    size = values.megabytes(text)
    if isinstance(size, dict) and previous is not None:
        size = values.rounded_up(re.sub(r"(?i)\b(MY\.)?RequestMemory\b", str(previous), text))
    if type(size) is not int or size <= (previous or 0):
        raise SubmitError(f"{excerpt(text)} is not a size above the request before it")
    return size
