"""The one matcher. It places jobs and explains refusals, so `why` cannot disagree with it.

A set of slots is a *mask*: an integer with one bit for each slot, so that a clause is applied to a
whole pool with one `&`. No I/O. From the bottom up:

    slots, resources   a slot's ad and size; how much of each resource every slot has to give
    indexes, table     slots grouped by each attribute that anything reads
    column             one expression's value on every slot, evaluated once for each kind of slot
    job, spec          a job ad as conditions, requests and ranks; all the jobs of one match
    placement          the best slot for a job, or for every node of a gang
    explain/           why there is none, and what to change
"""
