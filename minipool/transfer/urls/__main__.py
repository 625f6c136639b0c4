"""The URL helper: `python -m minipool.transfer.urls`, which the mover starts for one transfer.

It reads a `Request`, takes on the job's account and environment, and prints a list of
`Failure`. When its stdin closes it ends, with every plug-in, so nothing outlives a dead mover.
"""

import errno
import json
import os
import signal
import sys
import tempfile
import threading
import time

import msgspec

from minipool.protocol.job_ad import urls
from minipool.transfer.urls import built_in, plugins
from minipool.transfer.urls.plugins import Plugin
from minipool.transfer.urls.request import STOP_SECONDS, Copy, Failure, Request, failure


def transfer(request: Request) -> list[Failure]:
    """After a failure the other uploads are still made, but no other download."""
    nodes, problems = plugins.discover(request.settings.plugins)
    known = nodes | {scheme: Plugin(path) for scheme, path in request.own_plugins.items()}
    groups: dict[Plugin | Copy, list[Copy]] = {}
    for copy in request.copies:
        groups.setdefault(known.get(urls.scheme(copy.url), copy), []).append(copy)
    failures: list[Failure] = []
    for key, copies in groups.items():
        if isinstance(key, Plugin):
            with tempfile.TemporaryDirectory(prefix=".minipool-", dir=request.directory) as folder:
                failures += plugins.transfer(key, copies, request.upload, folder)
        elif (scheme := urls.scheme(key.url)) not in urls.BUILT_IN:
            cause = "; ".join([f"this node has no plug-in for {scheme}", *problems])
            failures.append(failure(key, request.upload, errno.EPROTONOSUPPORT, cause))
        elif failed := built_in.transfer(key, request.upload, request.settings):
            failures.append(failed)
        if failures and not request.upload:
            break
    return failures


def _become_the_job(request: Request) -> None:
    if account := request.account:
        os.setgroups(account.groups)
        os.setgid(account.gid)
        os.setuid(account.uid)
    os.environ.clear()
    os.environ.update(request.settings.environment)
    os.chdir(request.directory)
    if request.settings.umask is not None:
        os.umask(request.settings.umask)


def _end_with_the_mover() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    request = msgspec.convert(json.loads(sys.stdin.buffer.readline()), Request)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # which removes drafts
    threading.Thread(target=_end_with_the_mover, daemon=True).start()
    try:
        _become_the_job(request)
        try:
            failures = transfer(request)
        except OSError as error:
            number, cause = error.errno or errno.EIO, str(error)
            failures = [failure(request.copies[0], request.upload, number, cause)]
        sys.stdout.buffer.write(msgspec.json.encode(failures))
        sys.stdout.flush()
    except Exception as error:
        print(repr(error), file=sys.stderr, flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)  # itself, and whatever a plug-in has left running


if __name__ == "__main__":
    main()
