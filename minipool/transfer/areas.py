"""The files of submits from other hosts, at areas/CLUSTER/LOGIN.TOKEN/ in the pool's home.

An area belongs to its user's account, and is read and written only with that user's rights. It
holds the inputs under in/, and one numbered folder for each job, which is that job's Iwd.
"""

import contextlib
import errno
import functools
import os
import shutil
from pathlib import Path

from minipool.protocol.job_ad.plan import Item
from minipool.system.home import Home
from minipool.system.rights import account_of, acting_as
from minipool.transfer import spool
from minipool.transfer.drafts import Drafts
from minipool.transfer.folder import FolderRules
from minipool.transfer.folder_writer import FolderWriter
from minipool.transfer.packer import Packer, pieces_of
from minipool.transfer.wire import Area, AreaJob, TransferError


def area_path(home: Home, login: str, area: Area) -> Path:
    return spool.areas_directory(home) / str(area.cluster) / f"{login}.{area.token}"


def area_writer(home: Home, drafts: Drafts, login: str, area: Area) -> FolderWriter:
    rights = functools.partial(acting_as, login)
    writer = FolderWriter(drafts, area_path(home, login, area), home.root, rights)
    if os.getuid() == 0:
        os.chown(writer.draft, *account_of(login)[:2])
    return writer


def job_reader(home: Home, login: str, job: AreaJob) -> Packer:
    directory = area_path(home, login, job.area) / str(job.proc)
    if not directory.is_dir():
        raise TransferError(
            errno.ENOENT,
            f"the head has no files of that job for {login}: they have been fetched, or were left"
            f" for over {spool.AREA_RETENTION_DAYS} days, or the job is another user's",
        )
    pieces = pieces_of([Item(str(directory), "")], folder=FolderRules(as_it_is=True))
    return Packer(pieces, functools.partial(acting_as, login))


def release(home: Home, login: str, job: AreaJob) -> None:
    """Deletes a job's folder once it has been fetched, and the area with its last job."""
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
