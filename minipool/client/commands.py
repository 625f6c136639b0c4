"""Jobs that are given as a command line, which run in the caller's folder and environment."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from minipool.client import file_systems
from minipool.errors import SubmitError
from minipool.languages.submit.cluster import Cluster, PlainAd
from minipool.languages.submit.columns import Column, Values
from minipool.languages.submit.command import command_cluster
from minipool.protocol.codes import NULL_FILE

if TYPE_CHECKING:
    from minipool.client.pool import Pool
    from minipool.client.portable import FolderCopy

OUTPUT_FOLDER = "minipool-output"
_SIZES = {"machine_count": "ranks", "request_cpus": "cpus", "request_memory": "memory"}
# With any of these, the user has said how the job's files travel.
_TRANSFER_COMMANDS = {
    *("should_transfer_files", "when_to_transfer_output", "initialdir"),
    *("transfer_input_files", "transfer_output_files", "transfer_output_remaps"),
    *("output_destination", "transfer_plugins"),
}


class CommandJobs:
    """A job that runs `argv` under submit `commands`, or one for each of the `items`.

    A node without this host's files gets a `copy` of the folder, chosen by `send` and `exclude`.
    """

    def __init__(
        self,
        pool: "Pool",
        argv: Sequence[str],
        commands: Mapping[str, object],
        items: Sequence[str] | None = None,
        send: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> None:
        self._pool, self._items, self._cwd = pool, items, os.getcwd()
        self._words: Sequence[Values] = argv
        self._reads_outputs = any(OUTPUT_FOLDER in text for text in (*argv, *send, *(items or ())))
        self.commands = dict(commands)
        self.copy: FolderCopy | None = None
        # Most commands need no more than a size, and start 10 ms sooner without the macro engine.
        self._is_plain = items is None and all(
            name in _SIZES and type(value) is int for name, value in commands.items()
        )
        if not self._is_plain:
            from minipool.languages.submit import command_sweep

            self.commands = command_sweep.named_commands(commands)
            self._words = command_sweep.sweep_words(argv, items)
            # One job that follows others is likely to gather what they have printed.
            self._reads_outputs |= items is None and command_sweep.waits_for_others(self.commands)
        self._is_in_place = False
        if chosen := _TRANSFER_COMMANDS.intersection(self.commands):
            if send or exclude:
                raise SubmitError(f"{min(chosen)} cannot go with --send or --exclude")
        else:
            if not file_systems.is_one_host(pool.session):
                self.copy = self._folder_copy(send, exclude)
            self._is_in_place = self.copy is None

    def build(self, number: int, extra: PlainAd | None = None) -> Cluster:
        """The cluster, with `extra` attributes such as those of a waiting `run`."""
        attributes = {"IsCommand": True, **(self.copy.attributes() if self.copy else {})}
        attributes |= extra or {}
        in_place = {"ShouldTransferFiles": "NO"} if self._is_in_place else {}
        if self._is_plain:
            sizes = {_SIZES[name]: int(str(value)) for name, value in self.commands.items()}
            where = {"cwd": self._cwd, "environ": os.environ, "extra": attributes | in_place}
            return command_cluster(self._words, number, **where, **sizes)  # type: ignore[arg-type]
        from minipool.languages.submit.command_sweep import sweep_cluster
        from minipool.languages.submit.rules.container import with_image

        universe = {"universe": "mpi"} if "machine_count" in self.commands else {}
        cluster = sweep_cluster(
            self._words,
            self._items,
            {**universe, **in_place, **self.commands},
            number,
            cwd=self._cwd,
            environ=os.environ,
            config=self._pool.submitter.pool_config(),
        )
        for name, values in attributes.items():
            if name != "Rank" or "rank" not in self.commands:
                cluster.set(name, values)
        if self.copy and (image := cluster.ad.get("ContainerImageFullPath")):
            cluster.set("TransferInput", with_image(str(attributes["TransferInput"]), str(image)))
        return cluster

    def build_detached(self, number: int) -> Cluster:
        return keep_output(self.build(number), self._cwd)

    def _folder_copy(self, send: Sequence[str], exclude: Sequence[str]) -> "FolderCopy | None":
        """The copy of this folder to send. None if the job should wait for the real folder."""
        from minipool.client import portable

        cluster = self.build(1)
        program = cluster.ad.get("Cmd") or Column(cluster.columns["Cmd"])
        exclude = exclude if self._reads_outputs else [*exclude, OUTPUT_FOLDER]
        copy = portable.FolderCopy(self._cwd, program, self._words, send, exclude)
        can_wait = file_systems.fits_in_place(self._pool.session, cluster.job(0))
        try:
            if copy.is_chosen:
                copy.check(math.inf, math.inf)
            elif can_wait:
                copy.check(portable.SMALL_ENTRIES, portable.SMALL_BYTES)
            else:
                copy.check(portable.MAX_COPIED_ENTRIES, portable.MAX_COPIED_BYTES)
        except portable.UncopyableError:
            if can_wait:
                return None
            raise
        return None if can_wait and copy.outside else copy


def keep_output(cluster: Cluster, cwd: str) -> Cluster:
    """Gives the streams that have no file one for each job, in a new folder."""
    unnamed = [name for name in ("Out", "Err") if cluster.ad.get(name) == NULL_FILE]
    if unnamed:
        parent = cwd if os.access(cwd, os.W_OK) else os.path.expanduser("~")
        first = os.path.join(parent, OUTPUT_FOLDER, str(cluster.ad["ClusterId"]))
        # Another pool may have used the same number here.
        names = itertools.chain([first], (f"{first}-{n}" for n in itertools.count(2)))
        folder = cluster.ad["OutputFolder"] = next(itertools.filterfalse(os.path.lexists, names))
        for name in unnamed:
            ending = name.lower()
            cluster.set(name, Column(f"{folder}/{n}.{ending}" for n in range(cluster.count)))
    return cluster
