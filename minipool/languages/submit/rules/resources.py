"""What a job asks of a slot, and the Requirements that follow."""

import re
from functools import partial

from minipool.errors import SubmitError
from minipool.languages.spelling import nearest
from minipool.languages.submit import values
from minipool.languages.submit.cluster import Plain
from minipool.languages.submit.columns import transform
from minipool.languages.submit.limits import MAX_MEMORY_RETRIES
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.vocabulary import NAMES, SET_BY, converter
from minipool.wording import excerpt

# Many sites take a time limit as +RequestRuntime, which no machine has a stock of.
_NOT_EXTRA_RESOURCES = ("cpus", "memory", "disk", "memorydefaulted", "runtime", "walltime", "")
_GPU_TESTS = {
    "require_gpus": "",
    "gpus_minimum_capability": "Capability >=",
    "gpus_maximum_capability": "Capability <=",
    "gpus_minimum_memory": "GlobalMemoryMb >=",
    "gpus_minimum_runtime": "MaxSupportedVersion >=",
}


def set_requests(draft: Draft) -> None:
    """Set the requests for custom resources, for kinds of GPU, and for more memory on a retry."""
    for command in draft.commands:
        if command.startswith("request_") and command not in NAMES:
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
    draft.set_requirements(wanted, names)


def _set_custom_request(draft: Draft, command: str) -> None:
    commands = draft.commands
    resource = commands.setting(command).name[len("request_") :]
    if not resource.replace("_", "").isalnum():
        raise commands.error(command, "a resource's name has only letters, digits and _")
    if meant := nearest(resource, ("cpus", "memory", "disk", "gpus", "mem", "ram", "cores")):
        meant = {"mem": "memory", "ram": "memory", "cores": "cpus"}.get(meant, meant)
        cause = f"asks for a custom resource named {resource}; did you mean request_{meant}?"
        commands.warn(command, cause)
    amount = commands.convert(command, values.unless_undefined(values.amount))
    draft.set(f"Request{resource}", amount)


def _set_gpu_properties(draft: Draft) -> None:
    commands = draft.commands
    given = [command for command in _GPU_TESTS if command in commands]
    if not given:
        return
    if "request_gpus" not in commands and "my.requestgpus" not in commands:
        commands.warn(given[0], "has no effect without request_gpus")
        return
    clauses = []
    for command in given:
        [attribute] = SET_BY[command]
        value = commands.convert(command, converter(attribute))
        draft.set(attribute.name, value)
        clauses.append(transform(partial(_clause, _GPU_TESTS[command]), value))
    draft.set("RequireGPUs", commands.each(given[0], _conjunction, *clauses))


def _clause(test: str, value: Plain) -> str:
    if value is None:
        return ""
    text = values.expression_text(value)
    return f"{test} ({text})" if test and isinstance(value, dict) else f"{test} {text}".strip()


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
