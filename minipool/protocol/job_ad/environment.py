"""A job's environment: `NAME=value` words, quoted like new-syntax arguments.

`Environment` normally holds all of it. Where it differs from job to job, what `getenv` copied is
kept once, in `InheritedEnvironment`, and `Environment` overrides that. The two are also kept apart
for a container, whose image's variables come between them.
"""

from collections.abc import Iterable, Mapping

from minipool.errors import SubmitError
from minipool.protocol.job_ad import arguments
from minipool.wording import excerpt

# What a rank of a gang is told of its place in it. See `minipool.mpi.torch_group`.
_OF_A_RANK = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_OF_ITS_GANG = ("MASTER_ADDR", "MASTER_PORT", "GLOO_SOCKET_IFNAME")


def job_environment(ad: arguments.Attributes) -> dict[str, str]:
    """The variables that the job's description asks for."""
    variables = {}
    for attribute in ("InheritedEnvironment", "Environment"):
        text = ad.get(attribute)
        if text and isinstance(text, str):
            for entry in arguments.split_words(text):
                name, _, value = entry.partition("=")
                variables[name] = value
    return variables


def join_environment(variables: Mapping[str, str]) -> str:
    """The text of `Environment` that gives the job exactly these variables."""
    for name in variables:
        if not name or "=" in name:
            raise SubmitError(f"{excerpt(name)} cannot be the name of an environment variable")
    return arguments.join_arguments([f"{name}={value}" for name, value in variables.items()])


def parse_environment(value: str) -> dict[str, str]:
    """The variables of an `environment` command, in either syntax."""
    entries: Iterable[str]
    if value.startswith('"'):
        entries = arguments.split_words(arguments.strip_double_quotes(value))
    else:
        separator = "|" if value.startswith("|") else ";"
        entries = filter(None, map(str.lstrip, value.split(separator)))
    variables = {}
    for entry in entries:
        name, equals, text = entry.partition("=")
        if not (name and equals):
            raise SubmitError(
                f"{excerpt(entry)} is not NAME=value; write, for example, \"A=1 B='two words'\""
            )
        variables[name] = text
    return variables


def inheritable(environ: Mapping[str, str], is_gang: bool) -> Mapping[str, str]:
    """The submitter's variables, less those that would put the job into the submitter's gang."""
    if not (is_gang or "MINIPOOL_UNIVERSE_SIZE" in environ):  # which only a rank has
        return environ
    stale = _OF_A_RANK + (_OF_ITS_GANG if "RANK" in environ else ())
    return {name: value for name, value in environ.items() if name not in stale}


def sendable_variables(environ: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The submitter's variables that an ad can hold, and a warning for each of the others."""
    kept, warnings = {}, []
    for name, value in environ.items():
        if name and "=" not in name and is_sendable(name + value):
            kept[name] = value
        else:
            warnings.append(
                f"the variable {excerpt(name)} is not UTF-8 text, so jobs do not get it"
            )
    return kept, warnings


def is_sendable(text: str) -> bool:
    """Whether the text can both travel as UTF-8 and be passed to a program."""
    try:
        return b"\0" not in text.encode()
    except UnicodeEncodeError:
        return False
