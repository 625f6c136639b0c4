"""The shapes of the messages that pass between two releases, and what may not change in them.

At a release, record them: python -m tests.upgrade.message_shapes
"""

import json
import typing
from pathlib import Path

from msgspec import inspect

from minipool.daemons.startd.record import RECORD_FORMAT, RunState
from minipool.membership.token import Token
from minipool.protocol import ads, execution, packets, requests, starter
from minipool.protocol.wire import LINK_VERSION, PROTOCOL_VERSION
from minipool.transfer import wire

RECORDED = Path(__file__).with_name("message_shapes.json")
VERSIONS = [LINK_VERSION, PROTOCOL_VERSION, RECORD_FORMAT]
_REQUESTS = typing.get_args(requests.ScheddRequest | requests.CollectorRequest)
CHANNELS = {
    "packets": [packets.ToListener, packets.ToDialer, packets.Result],
    "schedd and startd": [execution.ToStartd, execution.FromStartd],
    "collector": [ads.ToCollector],
    "files": [wire.FileRequest, wire.Reply],
    "requests": [requests.ScheddRequest, requests.CollectorRequest],
    "replies": [typing.get_args(request.__orig_bases__[0])[0] for request in _REQUESTS],
    "token": [Token],
    "startd and starter": [starter.ToStarter, starter.FromStarter, RunState],
}


def shapes_of(types):
    """Each record in these types, by name: whether it goes by position, and its fields."""
    records = {}

    def words(kind):
        """A type, as the set of the ways down to its leaves. So a wider union is a superset."""
        if isinstance(kind, inspect.UnionType):
            return sorted({word for each in kind.types for word in words(each)})
        if isinstance(kind, inspect.LiteralType):
            return sorted(map(repr, kind.values))
        if hasattr(kind, "fields"):
            if (name := kind.cls.__name__) not in records:
                is_positional = getattr(
                    kind, "array_like", isinstance(kind, inspect.NamedTupleType)
                )
                records[name] = record = [is_positional]
                record += [[field.name, field.required, words(field.type)] for field in kind.fields]
            return [name]
        outer = type(kind).__name__.removesuffix("Type").lower()
        inner = [
            getattr(kind, n) for n in ("item_type", "key_type", "value_type") if hasattr(kind, n)
        ]
        parts = enumerate(inner or getattr(kind, "item_types", ()))
        return [f"{outer}[{n}]{word}" for n, part in parts for word in words(part)] or [outer]

    for kind in types:
        words(inspect.type_info(kind))
    return records


def breaches(old, new, may_require=False):
    """What in the shapes `new` a host with the shapes `old` could not read, or would not send."""
    for name, (_, *before) in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        is_positional, *after = new[name]
        fields = {field: (required, set(kinds)) for field, required, kinds in after}
        if is_positional and [f[0] for f in before] != list(fields)[: len(before)]:
            yield f"{name} has lost or moved a field"
        for field, was_required, kinds in before:
            required, wider = fields.pop(field, (False, set()))
            if not wider.issuperset(kinds) or required > was_required:
                yield f"{name}.{field} no longer takes what it did"
        if not may_require:
            yield from (
                f"{name}.{f} needs a default" for f, (needed, _) in fields.items() if needed
            )


if __name__ == "__main__":
    shapes = {channel: shapes_of(types) for channel, types in CHANNELS.items()}
    text = json.dumps({"versions": VERSIONS, **shapes}, separators=(",", ":"))
    RECORDED.write_text(text.replace(']]],"', ']]],\n"') + "\n")
