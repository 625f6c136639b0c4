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
        seen = {run for run in runs if run.paths.job_ad in sample.job_memory_mb}
        for run in runs:
            if run.record.phase != "running":
                continue
            # Jobs that share a card are charged alike, but for any that is seen not to use it.
            rivals = [other for other in runs if held[other] & held[run]]
            users = [other for other in rivals if other in seen] or rivals
            sharers = Counter(uuid for other in users for uuid in held[other])
            parts = {uuid: 1 / sharers[uuid] if run in users else 0 for uuid in held[run]}
            use = run.record.gpu_use = run.record.gpu_use or GpuUse()
            if busy := [sample.busy[uuid] * parts[uuid] for uuid in parts if uuid in sample.busy]:
                seconds = now - max(since, run.record.since)
                use.seconds += seconds
                use.busy_seconds += seconds * sum(busy)
            memory = sum(sample.memory_mb.get(uuid, 0) * part for uuid, part in parts.items())
            memory = sample.job_memory_mb.get(run.paths.job_ad, memory)
            use.memory_mb = max(use.memory_mb, round(memory))
            run.mark_changed()
