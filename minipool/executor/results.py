"""How a result travels: on the job's standard output, after whatever the function printed.

Standard streams reach the client with or without a shared file system, so nothing else is needed.
"""

from collections.abc import Iterator

_LENGTH_BYTES = 8


def frame_result(marker: bytes, payload: bytes) -> bytes:
    return marker + len(payload).to_bytes(_LENGTH_BYTES) + payload


def split_results(marker: bytes, output: bytes) -> Iterator[tuple[bytes, bytes | None]]:
    """Each stretch of printed text, with the payload that follows it, if that is whole."""
    position = 0
    while (found := output.find(marker, position)) >= 0:
        start = found + len(marker) + _LENGTH_BYTES
        end = start + int.from_bytes(output[start - _LENGTH_BYTES : start])
        yield output[position:found], output[start:end] if end <= len(output) else None
        position = end
    yield output[position:], None
