"""The end of the folders in the home's output/, where no client is left to remove them."""

import contextlib
import os
import re
import shutil
import time

from minipool.daemons.schedd.storage.database import QueueReader
from minipool.system.home import Home

OUTPUT_RETENTION_SECONDS = 86_400  # from when the job that used the folder left the queue
_OUTPUT_FOLDER = re.compile(rb"/output/([0-9a-f]+)/")


def sweep_output(home: Home, reader: QueueReader) -> None:
    """Removes the folders of `run` and of executors whose clients were killed."""
    before = time.time() - OUTPUT_RETENTION_SECONDS
    old = {}
    for folder in (home.root / "output").glob("*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_mtime < before:
                old[os.fsencode(folder.name)] = folder
    for record in reader.records_since(before) if old else ():
        for name in _OUTPUT_FOLDER.findall(record):
            old.pop(name, None)
    for folder in old.values():
        shutil.rmtree(folder, ignore_errors=True)
