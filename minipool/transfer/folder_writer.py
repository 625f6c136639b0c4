"""Receiving a folder that must appear whole or not at all: a checkpoint's part, or an area."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from minipool.system.home import login_name
from minipool.transfer.drafts import Drafts
from minipool.transfer.durability import Unflushed
from minipool.transfer.files import Rights
from minipool.transfer.unpacker import Target, Unpacker


class FolderWriter(Unpacker):
    """Fills a draft folder, and renames it to `final` once everything in it is durable."""

    def __init__(
        self, drafts: Drafts, final: Path, top: Path, rights: Rights, file_mode: int | None = None
    ) -> None:
        """The folders above `final` are flushed, up to `top`. Links may arrive only in a folder
        whose files keep their own modes, which is one with no `file_mode`.
        """
        self._final, self._top = final, top
        _make_searchable(final.parent.parent)
        self.draft = draft = drafts.name(login_name(), str(final.parent.parent))
        os.mkdir(draft, 0o700)
        super().__init__(
            lambda name: Target(f"{draft}/{name}", "/" in name, file_mode),
            rights,
            lambda directory: drafts.new(draft),
            durable=True,
            links=file_mode is None,
        )

    async def commit(self, authorise: Callable[[], object] = lambda: None) -> None:
        await super().commit()
        authorise()
        _make_searchable(self._final.parent)
        if not self._final.exists():  # else this is a repeat, and the first may already count
            os.rename(self.draft, self._final)
        unflushed = Unflushed()
        unflushed.add_directories(p for p in self._final.parents if p.is_relative_to(self._top))
        await unflushed.flush()

    def close(self) -> None:
        super().close()
        shutil.rmtree(self.draft, ignore_errors=True)


def _make_searchable(directory: Path) -> None:
    """Makes a folder that an area's owner can pass through, but not list."""
    directory.mkdir(exist_ok=True)
    directory.chmod(0o711)
