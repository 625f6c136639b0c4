"""The mover's end of the URL helper."""

import asyncio
import contextlib
import errno
import json
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process

import msgspec

from minipool.protocol.job_ad import plan, urls
from minipool.protocol.transfer import Site
from minipool.system.rights import account_of, acting_as
from minipool.transfer.urls.request import STOP_SECONDS, Copy, Failure, Request
from minipool.transfer.wire import TransferError, listing


async def transfer(site: Site, copies: list[Copy], upload: bool) -> list[TransferError]:
    """Makes the copies with the job's rights. Once it has ended, or is cancelled, nothing runs."""
    assert site.urls
    account = account_of(site.user) if os.getuid() == 0 else None
    request = Request(copies, upload, account, site.directory, _own_plugins(site), site.urls)
    argv = (sys.executable, "-P", "-m", "minipool.transfer.urls")
    helper = await asyncio.create_subprocess_exec(
        *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    assert helper.stdin and helper.stdout and helper.stderr
    names = listing([urls.shown(copy.url) for copy in copies], most=3)
    try:
        async with asyncio.timeout(site.urls.lifetime):
            # msgspec's own JSON refuses a name that is not UTF-8.
            helper.stdin.write(json.dumps(msgspec.to_builtins(request)).encode() + b"\n")
            answer, said = await asyncio.gather(helper.stdout.read(), helper.stderr.read())
        return [TransferError(*each) for each in msgspec.json.decode(answer, type=list[Failure])]
    except TimeoutError:
        limit = f"{site.urls.lifetime:g} s (MAX_FILE_TRANSFER_PLUGIN_LIFETIME)"
        return [TransferError(errno.ETIMEDOUT, f"the transfer of {names} took over {limit}")]
    except msgspec.DecodeError:
        last = said.decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
        cause = urls.without_secrets(last, (copy.url for copy in copies))
        return [TransferError(errno.EIO, f"the process that transfers {names} failed: {cause}")]
    finally:
        await _stop(helper)


async def _stop(helper: Process) -> None:
    assert helper.stdin
    helper.stdin.close()
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(helper.wait(), 2 * STOP_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):  # as a rule it has ended its group itself
            os.killpg(helper.pid, signal.SIGKILL)


def _own_plugins(site: Site) -> dict[str, str]:
    """Where the job's plug-ins have arrived, among its inputs. They are made executable."""
    named = urls.own_plugins(site.ad.get("TransferPlugins"))
    paths = {s: f"{site.directory}/{plan.arrival_name(site.ad, path)}" for s, path in named.items()}
    for path in paths.values():
        with acting_as(site.user), contextlib.suppress(OSError):  # running it will say why
            if not os.access(path, os.X_OK, effective_ids=True):
                os.chmod(path, 0o755)
    return paths
