"""Names that transfers keep for themselves. Commands import this, so it imports nothing."""

DRAFT_PREFIX = ".minipool-draft-"
# A sandbox's top-level names that begin with one of these never count as the job's own.
RESERVED = ("_condor_", ".minipool", ".job.ad", ".machine.ad")
