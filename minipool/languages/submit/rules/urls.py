"""A job's files that are URLs: what they need of a node, and the mistakes that show at once."""

from minipool.errors import SubmitError
from minipool.languages.submit.columns import Values, each, entries, transform
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.vocabulary import attribute_of
from minipool.protocol.codes import NODE_PLACEHOLDER, SUBMIT_SIDE_UNIVERSES
from minipool.protocol.job_ad import plan, urls
from minipool.wording import excerpt

_INPUTS = ("executable", "input", "transfer_input_files")
_OUTPUTS = ("transfer_output_remaps", "output_destination")
_NEVER = ("output", "error", "log", "initialdir", "transfer_output_files")
_FLAGS = {"executable": "transfer_executable", "input": "transfer_input"}
_NAMING = (
    "Cmd",
    "In",
    "TransferInput",
    "TransferExecutable",
    "TransferIn",
    "PreserveRelativePaths",
)


def set_urls(draft: Draft) -> None:
    commands = draft.commands
    for command in _NEVER:
        if _may_hold_urls(commands.text(command)):
            fix = "to upload files, use output_destination or transfer_output_remaps"
            commands.refuse(command, f"a URL is not supported here; {fix}")
    commands.each("output_destination", _check_destination, draft["OutputDestination"])
    if draft["TransferPlugins"]:
        job = (draft["TransferPlugins"], draft["TransferInput"])
        draft.set("TransferInput", commands.each("transfer_plugins", _with_plugins, *job))
    found = {command: _urls_of(draft, command) for command in (*_INPUTS, *_OUTPUTS)}
    if not any(found.values()):
        return
    draft.set("WantSandbox", each(lambda *job: any(job) or None, *found.values()))
    methods = each(_methods, draft["TransferPlugins"], *found.values())
    draft.set("WantTransferPluginMethods", methods)
    wanted = transform(lambda plain: plain["expr"], draft["Requirements"])
    draft.set("Requirements", each(_requirements, wanted, methods))
    draft.set("OutputUrlsPerNode", each(_are_per_node, *map(found.get, _OUTPUTS)))
    if blamed := next(filter(found.get, reversed(_INPUTS)), None):
        commands.each(_written(draft, blamed), _check_names, *(draft[name] for name in _NAMING))


def _may_hold_urls(texts: Values) -> bool:
    return bool(texts) and "://" in " ".join(filter(None, entries(texts)))


def _written(draft: Draft, command: str) -> str:
    """The line to blame for a command's attribute, which another line may have set."""
    custom = f"my.{attribute_of(command).lower()}"
    others = (custom, command, "container_image", "transfer_plugins")
    return next((each for each in others if each in draft.commands), command)


def _urls_of(draft: Draft, command: str) -> Values:
    """Each job's URLs in a command, between line breaks."""
    attribute = attribute_of(command)
    if not _may_hold_urls(draft[attribute]):
        return None

    def found(text: str | None, universe: int, mode: str, is_moved: bool | None) -> str | None:
        if command == "transfer_output_remaps":
            named = list(plan.remaps({attribute: text}).values())
        else:
            named = plan.listed({attribute: text}, attribute) or []
            named = named if command == "transfer_input_files" else [text or ""]
        if not (named := list(filter(urls.is_url, named))):
            return None
        if universe in SUBMIT_SIDE_UNIVERSES or mode == "NO" or is_moved is False:
            why = (
                f"{_FLAGS[command]} = false" if is_moved is False else "should_transfer_files = NO"
            )
            why = "this universe" if universe in SUBMIT_SIDE_UNIVERSES else why
            raise SubmitError(f"a URL needs file transfer, which {why} rules out")
        return "\n".join(named)

    is_moved = draft[attribute_of(_FLAGS[command])] if command in _FLAGS else None
    job = (draft[attribute], draft["JobUniverse"], draft["ShouldTransferFiles"], is_moved)
    return draft.commands.each(_written(draft, command), found, *job)


def _split(*found: str | None) -> list[str]:
    return [url for text in found if text for url in text.split("\n")]


def _methods(plugins: str | None, *found: str | None) -> str | None:
    """The schemes that the node must have."""
    schemes = set(map(urls.scheme, _split(*found)))
    return ",".join(sorted(schemes - urls.own_plugins(plugins).keys())) or None


def _requirements(wanted: str, methods: str | None) -> dict[str, str]:
    clause = 'stringListIMember("{}", TARGET.HasFileTransferPluginMethods)'
    return {
        "expr": " && ".join([wanted, *map(clause.format, methods.split(",") if methods else ())])
    }


def _are_per_node(*found: str | None) -> bool | None:
    outputs = _split(*found)
    return (outputs and all(NODE_PLACEHOLDER in url for url in outputs)) or None


def _check_destination(destination: str | None) -> None:
    if destination and not urls.is_url(destination):
        raise SubmitError("must be a URL; for a folder here, use initialdir")


def _with_plugins(plugins: str | None, inputs: str | None) -> str | None:
    named = urls.own_plugins(plugins)
    for scheme, path in named.items():
        if not (urls.is_scheme(scheme) and path) or "," in path or urls.is_url(path):
            raise SubmitError(f'{excerpt(scheme)} needs a file; write "a, b = FILE; c = FILE"')
    listed = (inputs or "").split(",")
    return ",".join(filter(None, dict.fromkeys((*listed, *named.values())))) or None


def _check_names(*values: object) -> None:
    """Refuse a URL that names no file, or that would arrive under another input's name."""
    job = dict(zip(_NAMING, values, strict=True))
    items = plan.inputs(job | {"Iwd": "", "Cmd": job["Cmd"] or ""})
    sources: dict[str, str] = {}
    for path, name, _ in sorted(items, key=lambda item: urls.is_url(item.path)):
        other = sources.setdefault(name.partition("/")[0], path)
        if not urls.is_url(path) or "$$(" in path:
            continue
        if not name:
            raise SubmitError(f"{urls.shown(path)} does not end in a file's name")
        if other != path:
            raise SubmitError(f"{urls.shown(path)} and another input both arrive as {name}")
