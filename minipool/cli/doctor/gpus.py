"""GPUs that the pool could not find, or that no job can be given."""

from collections.abc import Iterator

from minipool.cli.doctor.finding import Finding, PoolFacts

NO_GPUS = "no_gpus"  # true of most machines, so nothing is wrong


def missing_gpus(facts: PoolFacts) -> Iterator[Finding]:
    for machine, mask in facts.table.machine_masks.items():
        ad = next(facts.table.slots(mask)).ad
        if "GPUs" in (ad.get("Probing") or ()):
            yield Finding("probing", "note", "The pool is still looking for GPUs.", [machine])
        elif problem := ad.string("GPUsProblem"):
            lead = "Some GPUs are missing" if ad.integer("TotalGPUs") else "No GPUs are offered"
            fix = "If there should be more, mend that and run `minipool reconfig` there."
            code = "gpus_missing" if "GPUs" in ad else NO_GPUS
            yield Finding(code, "note", f"{lead}: {problem}.", [machine], fix)
