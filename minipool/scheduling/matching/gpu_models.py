"""Picks among the models of GPU in a slot that has several.

Such a slot counts each model as a resource of its own, and `GPUsModels` names the resource of each
device in `AvailableGPUs`. A job is charged for the models that it gets, so what is free of each is
known as exactly as CPUs are, to reservations and preemption too.
"""

from collections import Counter

from minipool.languages.classad import Value, is_true, parse
from minipool.scheduling.matching.slots import Amounts, Slot

MODELS = "gpusmodels"
WHICH_SUIT = parse("evalInEachContext(MY.RequireGPUs, TARGET.AvailableGPUs)")
ALL_SUIT = parse("evalInEachContext(true, TARGET.AvailableGPUs)")


def as_flags(value: Value) -> str:
    """A list of truths as a string of 1s and 0s."""
    return "".join("01"[is_true(each)] for each in value) if isinstance(value, list) else ""


def model_charges(slot: Slot, suits: str, wanted: int, amounts: Amounts) -> Amounts:
    """How many of each model a job takes. It is more than `amounts` has if too few are free.

    It takes one model if it can, and the smallest, to leave the larger for those who need it.
    """
    models = slot.ad.get(MODELS)
    if not (isinstance(models, list) and slot.partitionable):
        return {}
    suiting = Counter(str(m).lower() for m, flag in zip(models, suits, strict=False) if flag == "1")
    free = {model: max(0, min(count, amounts.get(model, 0))) for model, count in suiting.items()}
    if sum(free.values()) < wanted:
        return {model: amounts.get(model, 0) + wanted for model in free}
    charges: Amounts = {}
    # Most drivers show a process only one MIG instance, so several are the last resort.
    for model in sorted(free, key=lambda m: (wanted > 1 and "_mig_" in m, free[m] < wanted)):
        if taken := min(free[model], wanted - sum(charges.values())):
            charges[model] = taken
    return charges
