"""What a job runs: its executable, arguments and environment."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from minipool.errors import SubmitError
from minipool.languages.submit import values
from minipool.languages.submit.columns import Column, Values, each, entries, transform
from minipool.languages.submit.rules.container import has_image, in_image
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.rules.files import full_path, or_none
from minipool.protocol.codes import GANG_UNIVERSES, Universe
from minipool.protocol.job_ad import environment
from minipool.protocol.job_ad.arguments import quote_word, split_words, strip_double_quotes
from minipool.protocol.job_ad.urls import is_url

_SHELL = "/bin/sh"
_BARE_DOUBLE_QUOTE = re.compile(r'(?<!\\)"')


def set_program(draft: Draft) -> None:
    commands = draft.commands
    shell = commands.text("shell")
    if shell:
        commands.each("shell", _check_alone, shell, commands.text("arguments"))
        draft.set("TransferExecutable", transform(lambda text: False if text else None, shell))
    path = commands.each(
        "executable",
        lambda name, copied, shelled: _SHELL if shelled else _executable(draft.cwd, name, copied),
        commands.text("executable"),
        draft["TransferExecutable"],
        transform(bool, shell),
    )
    if has_image(draft):  # with no executable, the image's own command runs
        path = each(lambda own, inside: own or ("" if inside else None), path, in_image(draft))
    if None in entries(path) and not _needs_no_executable(draft):
        cause = "no executable is given; add `executable = PROGRAM` or `shell = COMMAND`"
        if "executable" not in list(commands):
            raise SubmitError(f"{draft.file}: {cause}" if draft.file else cause)
        raise commands.error("executable", cause, path.index(None) if path else None)
    draft.set("Cmd", path)
    _set_arguments(draft, commands.text("arguments"))
    draft.set("Arguments", commands.convert("shell", lambda text: "-c " + quote_word(text)))


def set_environment(draft: Draft) -> None:
    commands = draft.commands
    if "getenv" not in commands and "environment" not in commands:
        return
    own = commands.convert("environment", _environment_words)
    inherited = commands.convert("getenv", lambda text: _inherited(draft, text, own))
    if type(own) is Column or has_image(draft):
        draft.set("InheritedEnvironment", inherited)
        draft.set("Environment", own)
    else:
        joined = transform(lambda words: " ".join(filter(None, (words, own))), inherited)
        draft.set("Environment", joined)


def _executable(cwd: str, name: str, copied: bool) -> str | None:
    """One that is not copied keeps a relative name, which the job's own folder resolves."""
    if not name:
        return None
    name = values.unquoted(name)
    return full_path(cwd, name) if name.startswith("/") or (copied and not is_url(name)) else name


def _needs_no_executable(draft: Draft) -> bool:
    return "my.cmd" in draft.commands or draft["JobUniverse"] in (Universe.GRID, Universe.VM)


def _check_alone(shell: str, arguments: str) -> None:
    if shell and arguments:
        raise SubmitError("holds the whole command line, so `arguments` cannot be given too")


def _set_arguments(draft: Draft, texts: Values) -> None:
    if '"' not in "".join(entries(texts)):
        draft.set("Args", or_none(texts))
        return
    if type(texts) is Column and _only_wrapped(texts):
        draft.set("Arguments", Column([text[1:-1] for text in texts]))
        return
    draft.set("Args", draft.commands.convert("arguments", _old_arguments))
    draft.set("Arguments", draft.commands.convert("arguments", _new_arguments))


def _only_wrapped(texts: Column) -> bool:
    """Whether each text is in double quotes and has no other quote: the usual sweep."""
    joined = "\0".join(texts)
    return (
        "'" not in joined
        and joined[0] == joined[-1] == '"'
        and '"' not in (texts[0], texts[-1])  # or one quote would count as two
        and joined.count('"') == 2 * len(texts) == 2 * (joined.count('"\0"') + 1)
    )


def _old_arguments(text: str) -> str | None:
    if text.startswith('"'):
        return None
    if _BARE_DOUBLE_QUOTE.search(text):
        raise SubmitError(
            "double quotes do not group words here. Put the whole value in double quotes and "
            'group with single ones, as in "-m \'two words\'"; or write \\" for a double quote'
        )
    return text.replace('\\"', '"')


def _new_arguments(text: str) -> str | None:
    if not text.startswith('"'):
        return None
    words = strip_double_quotes(text)
    if "'" in words:
        split_words(words)
    return words


def _environment_words(text: str) -> str:
    variables = environment.parse_environment(text)
    if text.startswith('"'):
        return strip_double_quotes(text)
    return " ".join(quote_word(f"{name}={value}") for name, value in variables.items())


def _inherited(draft: Draft, getenv: str, own: Values) -> str:
    """The submitter's variables that `getenv` selects, less those that every job sets itself."""
    is_gang = draft["JobUniverse"] in GANG_UNIVERSES
    selected = _selected(getenv, environment.inheritable(draft.environ, is_gang))
    if isinstance(own, str):
        for entry in split_words(own):
            selected.pop(entry.partition("=")[0], None)
    variables, warnings = environment.sendable_variables(selected)
    for warning in warnings:
        draft.commands.warn("getenv", warning)
    return environment.join_environment(variables)


def _selected(getenv: str, environ: Mapping[str, str]) -> dict[str, str]:
    everything = values.is_true(getenv)
    if everything is not None:
        return dict(environ) if everything else {}
    patterns = re.findall(r"[^\s,;]+", values.unquoted(getenv).lower())
    rejected = [pattern[1:] for pattern in patterns if pattern[0] == "!"]
    wanted = [pattern for pattern in patterns if pattern[0] != "!"] or ["*"]
    return {
        name: value
        for name, value in environ.items()
        if any(fnmatchcase(name.lower(), pattern) for pattern in wanted)
        and not any(fnmatchcase(name.lower(), pattern) for pattern in rejected)
    }
