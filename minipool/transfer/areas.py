"""The files of submits from other hosts, at areas/CLUSTER/LOGIN.TOKEN/ in the pool's home.

An area belongs to its user's account, and is read and written only with that user's rights. It
holds the inputs under in/, and one numbered folder for each job, which is that job's Iwd.
"""

import contextlib
import errno
import functools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from minipool.protocol.job_ad.plan import Item
from minipool.system.home import Home, login_name
from minipool.system.rights import account_of, acting_as
from minipool.transfer import spool
from minipool.transfer.drafts import Drafts
from minipool.transfer.durability import Unflushed
from minipool.transfer.folder import Folder
from minipool.transfer.packer import Packer, pieces_of
from minipool.transfer.unpacker import Unpacker, below
from minipool.transfer.wire import Area, AreaJob, Batch, TransferError


def area_path(home: Home, login: str, area: Area) -> Path:
    return spool.areas_directory(home) / str(area.cluster) / f"{login}.{area.token}"


class AreaWriter:
    """An area appears whole or not at all."""

    def __init__(self, home: Home, drafts: Drafts, login: str, area: Area) -> None:
        self._final = area_path(home, login, area)
        top = spool.areas_directory(home)
        _make_passage(top)
        self._draft = drafts.name(login_name(), str(top))
        os.mkdir(self._draft, 0o700)
        if os.getuid() == 0:
            os.chown(self._draft, *account_of(login)[:2])
        self._files = Unpacker(
            below(self._draft),
            functools.partial(acting_as, login),
            lambda directory: drafts.unlisted_name(self._draft),
            durable=True,
            links=True,
        )

    def add(self, batch: Batch) -> None:
        self._files.add(batch)

    async def commit(self, authorise: Callable[[], object]) -> None:
        await self._files.commit(authorise)
        _make_passage(self._final.parent)
        if not self._final.exists():  # else this is a repeat
            os.rename(self._draft, self._final)
        unflushed = Unflushed()
        unflushed.add_directories(self._final.parents[:3])
        await unflushed.flush()

    def close(self) -> None:
        self._files.close()
        shutil.rmtree(self._draft, ignore_errors=True)


def job_reader(home: Home, login: str, job: AreaJob) -> Packer:
    directory = area_path(home, login, job.area) / str(job.proc)
    if not directory.is_dir():
        raise TransferError(
            errno.ENOENT,
            f"the head has no files of that job for {login}: they have been fetched, or were left"
            f" for over {spool.AREA_RETENTION_DAYS} days, or the job is another user's",
        )
    pieces = pieces_of([Item(str(directory), "")], folder=Folder(as_it_is=True))
    return Packer(pieces, functools.partial(acting_as, login))


def release(home: Home, login: str, job: AreaJob) -> None:
    """The area goes with its last job."""
    area = area_path(home, login, job.area)
    with contextlib.suppress(FileNotFoundError):
        with acting_as(login):
            shutil.rmtree(area / str(job.proc))
            with os.scandir(area) as entries:
                if any(entry.name.isdecimal() for entry in entries):
                    return
        shutil.rmtree(area)
        with contextlib.suppress(OSError):
            area.parent.rmdir()


def _make_passage(directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    directory.chmod(0o711)
