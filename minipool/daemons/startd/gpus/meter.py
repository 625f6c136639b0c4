"""Measures the GPUs of running jobs. As in HTCondor, a job is charged for what its devices do."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from minipool.daemons.startd.gpus.devices import Sample
from minipool.daemons.startd.host import SampleGpus
from minipool.daemons.startd.node import Node
from minipool.daemons.startd.record import GpuUse
from minipool.languages.config.gpus import GPUS

if TYPE_CHECKING:
    from minipool.daemons.startd.run import Run

# A job that has just begun is sampled more often, so that a short one has figures too.
YOUNG_SECONDS = 30.0
YOUNG_SAMPLE_SECONDS = 1.0
SAMPLE_SECONDS = 5.0


class GpuMeter:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._sampled_at = node.ctx.now
        self._awaited: list[Run] = []  # those that ran when the sample under way was asked for

    def tick(self, live: list[Run]) -> None:
        """Asks for a sample, if one is due."""
        if self._awaited or not self._node.gpus.found.devices:
            return
        now = self._node.ctx.now
        runs = [r for r in live if r.record.grant.devices.get(GPUS) and r.record.phase == "running"]
        is_young = any(now - run.record.since < YOUNG_SECONDS for run in runs)
        if runs and now - self._sampled_at >= (
            YOUNG_SAMPLE_SECONDS if is_young else SAMPLE_SECONDS
        ):
            self._awaited = runs
            self._node.ctx.act(SampleGpus())

    def on_sample(self, sample: Sample) -> None:
        now, since = self._node.ctx.now, self._sampled_at
        runs, self._awaited, self._sampled_at = self._awaited, [], now
        identity = self._node.gpus.found.identity
        held = {run: set().union(*map(identity, run.record.grant.devices[GPUS])) for run in runs}
        holders = Counter(uuid for run in runs if self._uses(run, sample) for uuid in held[run])
        for run in runs:
            if run.record.phase == "running":
                uses = self._uses(run, sample)
                parts = {uuid: 1 / holders[uuid] if uses else 0.0 for uuid in held[run]}
                _charge(run, sample, parts, now - max(since, run.record.since))

    def _uses(self, run: Run, sample: Sample) -> bool:
        """False if cards are shared, and the driver names only other jobs' processes."""
        setting, named = self._node.gpus.setting, sample.job_memory_mb
        return not (setting and setting.copies > 1 and named) or run.paths.job_ad in named


def _charge(run: Run, sample: Sample, parts: dict[str, float], seconds: float) -> None:
    """Counts a sample against a run, which answers for these parts of its devices."""
    busy = [sample.busy[uuid] * part for uuid, part in parts.items() if uuid in sample.busy]
    used = [sample.memory_mb[uuid] * parts[uuid] for uuid in parts if uuid in sample.memory_mb]
    if run.paths.job_ad in sample.job_memory_mb:
        used = [sample.job_memory_mb[run.paths.job_ad]]
    if busy or used:
        use = run.record.gpu_use = run.record.gpu_use or GpuUse()
        use.seconds += seconds if busy else 0.0
        use.busy_seconds += seconds * sum(busy)
        use.memory_mb = max(use.memory_mb, round(sum(used)))
        run.mark_changed()
