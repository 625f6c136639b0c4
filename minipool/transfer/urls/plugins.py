"""HTCondor's protocol for file transfer plug-ins: asking what one does, and having it do that."""

import errno
import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from minipool.languages.classad import ClassAd, ParseError, parse_ad, quote
from minipool.protocol.job_ad import urls
from minipool.transfer.urls.request import Copy, Failure, failure

SAID_BYTES = 400  # of the end of a plug-in's own output, for a failure with no other cause

_BRACKETS = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"|[\[\]]', re.DOTALL)


class Plugin(NamedTuple):
    path: str
    takes_lists: bool = True  # or else it is run for each file, with the source and destination


def discover(paths: list[str]) -> tuple[dict[str, Plugin], list[str]]:
    """The plug-in for each scheme, which is the last to claim it, and why others are of no use."""
    found: dict[str, Plugin] = {}
    problems = []
    for path in paths:
        try:
            ad = parse_ad(_describe(path))
        except (OSError, ValueError, ParseError, subprocess.SubprocessError) as error:
            problems.append(f"{path} -classad failed: {error}")
            continue
        if not (schemes := re.findall(r"[^\s,]+", ad.string("SupportedMethods").lower())):
            problems.append(f"{path} -classad gave no SupportedMethods")
        found |= dict.fromkeys(schemes, Plugin(path, ad.boolean("MultipleFileSupport")))
    return found, problems


def _describe(path: str) -> str:
    with tempfile.TemporaryFile() as said:  # a child that outlives it would hold a pipe open
        quiet = subprocess.DEVNULL
        argv, seconds = [path, "-classad"], urls.PROBE_SECONDS
        subprocess.run(argv, stdin=quiet, stdout=said, stderr=quiet, timeout=seconds, check=True)
        said.seek(0)
        return said.read().decode(errors="replace")


def transfer(plugin: Plugin, copies: list[Copy], upload: bool, folder: str) -> list[Failure]:
    """Has the plug-in make the copies. `folder` is for the files that pass between the two."""
    try:
        if plugin.takes_lists:
            failures = _transfer_list(plugin.path, copies, upload, folder)
        else:
            failures = [f for c in copies if (f := _transfer_one(plugin.path, c, upload, folder))]
    except OSError as error:
        cause = f"cannot run the plug-in {plugin.path}: {error.strerror}"
        return [failure(copies[0], upload, error.errno or errno.EIO, cause)]
    cause = "the plug-in reported success, and made no such file"
    absent = (copy for copy in copies if not (upload or os.path.exists(copy.path)))
    return failures or [failure(copy, upload, errno.EIO, cause) for copy in absent]


def _transfer_one(path: str, copy: Copy, upload: bool, folder: str) -> Failure | None:
    status, cause = _run([path, *(reversed(copy) if upload else copy)], folder)
    return failure(copy, upload, status, cause) if status else None


def _transfer_list(path: str, copies: list[Copy], upload: bool, folder: str) -> list[Failure]:
    asked, answered = f"{folder}/in", f"{folder}/out"
    with open(asked, "w", errors="surrogateescape") as file:
        for url, local in copies:
            file.write(f"[ Url = {quote(url)}; LocalFileName = {quote(local)} ]\n")
    with open(answered, "w"):  # plug-ins may count on its being there
        pass
    argv = [path, "-infile", asked, "-outfile", answered, *["-upload"] * upload]
    status, cause = _run(argv, folder)
    with open(answered, errors="surrogateescape") as file:
        results = list(_ads(file.read()))
    every_url, by_url = [copy.url for copy in copies], {copy.url: copy for copy in copies}
    failures = [
        failure(
            by_url.get(ad.string("TransferUrl"), copies[0]),
            upload,
            status or errno.EIO,
            urls.without_secrets(ad.string("TransferError") or cause, every_url),
        )
        for ad in results
        if not ad.boolean("TransferSuccess")
    ]
    if failures or not (status or len(results) < len(copies)):
        return failures
    unanswered = Counter(every_url) - Counter(ad.string("TransferUrl") for ad in results)
    copy = by_url[next(iter(unanswered), copies[0].url)]
    cause = cause if status else f"no result came for this file, though {cause}"
    return [failure(copy, upload, status or errno.EIO, urls.without_secrets(cause, every_url))]


def _run(argv: list[str], folder: str) -> tuple[int, str]:
    """A plug-in's exit status as a shell gives it, and a sentence on how it ended."""
    with tempfile.TemporaryFile(dir=folder) as said:
        code = subprocess.call(argv, stdin=subprocess.DEVNULL, stdout=said, stderr=said)
        is_cut = said.seek(max(0, said.seek(0, os.SEEK_END) - SAID_BYTES)) > 0
        words = said.read().decode(errors="replace").split()[is_cut:]  # half a URL hides nothing
    how = f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"
    last = f": {' '.join(words)}" if words else ""
    return code if code >= 0 else 128 - code, f"the plug-in {os.path.basename(argv[0])} {how}{last}"


def _ads(text: str) -> Iterator[ClassAd]:
    """The ads in a plug-in's output file, in either syntax, as far as they can be read."""
    try:
        if not text.lstrip().startswith("["):
            yield from map(parse_ad, filter(str.strip, re.split(r"\n\s*\n", text)))
            return
        depth = start = 0
        for token in _BRACKETS.finditer(text):
            depth += (token[0] == "[") - (token[0] == "]")
            if not depth:
                yield parse_ad(text[start : (start := token.end())])
    except ParseError:
        return
