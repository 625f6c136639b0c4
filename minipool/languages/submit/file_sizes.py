"""The sizes that jobs start with, before any is measured: those of their program and inputs."""

import os
import stat
from collections.abc import Callable
from functools import cache

from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.columns import Column, Values, each, rows, transform
from minipool.protocol.codes import NODE_PLACEHOLDER, NULL_FILE
from minipool.protocol.job_ad.elsewhere import SANDBOX_COMMAND

NAMES = ("ExecutableSize", "ImageSize", "DiskUsage", "TransferInputSizeMB")


def add_sizes(cluster: Cluster) -> None:
    """Sets those of `NAMES` that the user has not. A URL or a missing file counts as empty."""
    size_of = cache(_bytes_in)

    def get(name: str) -> Values:
        return Column(cluster.columns[name]) if name in cluster.columns else cluster.ad.get(name)

    def sizes(name: str, measure: Callable[[str, str], int]) -> Values:
        paths = get(name)
        if paths in (None, NULL_FILE):
            return 0
        is_absolute = type(paths) is str and paths.startswith("/") and "," not in paths
        iwd = "/" if is_absolute else get("Iwd")
        if Column not in (type(iwd), type(paths)):
            return measure(iwd, paths) if type(paths) is str else 0
        found = (measure(top, path) if type(path) is str else 0 for top, path in rows(iwd, paths))
        return Column(found)

    def of_file(iwd: str, name: str) -> int:
        return size_of(name if name.startswith("/") else f"{iwd}/{name}")

    def of_list(iwd: str, names: str) -> int:
        return sum([of_file(iwd, name) for name in map(str.strip, names.split(",")) if name])

    program = sizes("Cmd", of_file)
    # A command's copy of its folder leaves much out, and a walk through that would slow `run`.
    listed = 0 if get(SANDBOX_COMMAND) else sizes("TransferInput", of_list)
    copied = [_is_copied(get(flag)) for flag in ("TransferExecutable", "TransferIn")]
    sent = each(
        _kilobytes_sent,
        *(program, sizes("In", of_file), listed, *copied),
        transform(lambda mode: mode != "NO", get("ShouldTransferFiles")),
    )
    program = each(lambda size: -(-size // 1024), program)
    at_least_one = (each(lambda kb: kb or 1, size) for size in (program, sent))
    found = (program, *at_least_one, each(lambda kb: -(-kb // 1024), sent))
    for name, values in zip(NAMES, found, strict=True):
        given = get(name)
        if type(given) is Column:
            values = Column(new if own is None else own for own, new in rows(given, values))
        if given is None or type(given) is Column:
            cluster.set(name, values)


def _is_copied(flag: Values) -> Values:
    return transform(lambda value: value is not False, flag)


def _kilobytes_sent(
    program: int, stdin: int, listed: int, sends_program: bool, sends_stdin: bool, may_send: bool
) -> int:
    return -(-(program * sends_program + stdin * sends_stdin + listed) // 1024) * may_send


def _bytes_in(path: str) -> int:
    """Of a file, or of the files in a folder. For a gang, node 0's."""
    try:
        found = os.stat(path := path.replace(NODE_PLACEHOLDER, "0"))
    except (OSError, ValueError):
        return 0
    if not stat.S_ISDIR(found.st_mode):
        return found.st_size
    within = (os.path.join(top, name) for top, _, names in os.walk(path) for name in names)
    return sum(map(_bytes_in, within))
