"""What one submit may not exceed. The macro engine limits file size, nesting and expansion."""

from minipool.errors import SubmitError

MAX_JOBS = 2_000_000
MAX_QUEUE_STATEMENTS = 100_000
MAX_ITEM_FIELDS = 20_000_000
"""Items times variables, in one queue statement."""
MAX_EXPANDED_CHARACTERS = 2**30
"""Roughly, the text of all commands that differ between jobs, added up over the jobs."""
MAX_MEMORY_RETRIES = 100
MAX_WARNINGS = 50


def check_job_count(count: int) -> None:
    if count > MAX_JOBS:
        raise SubmitError(
            f"this makes more than {MAX_JOBS:,} jobs, the limit of one submit; split it up"
        )


def check_field_count(count: int) -> None:
    if count > MAX_ITEM_FIELDS:
        raise SubmitError(f"the items have more than {MAX_ITEM_FIELDS:,} fields; split them up")
