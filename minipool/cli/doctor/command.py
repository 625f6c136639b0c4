"""`doctor`."""

from collections import Counter

import click

from minipool.cli.display import json_option, print_json
from minipool.cli.doctor.checks import examine
from minipool.cli.doctor.gpus import NO_GPUS
from minipool.cli.doctor.limits import LIMITS, enforces_all
from minipool.client.explanation import entry_lines
from minipool.client.listing import printable
from minipool.client.pool import Pool
from minipool.wording import plural


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Look for settings that cause trouble, and try MPI.

    It finds those that evict jobs, keep them idle or do nothing.
    """
    findings = examine(pool := Pool.connect())
    counts = Counter(finding.severity for finding in findings)
    if as_json:
        print_json({"ok": not counts["error"], "findings": [each._asdict() for each in findings]})
        return
    if all(finding.code in (NO_GPUS, LIMITS) for finding in findings):
        lines = ["Nothing is wrong: no setting can interrupt a job, and MPI works."]
    else:
        lines = [f"Found {', '.join(plural(n, severity) for severity, n in counts.items())}."]
    if enforces_all(pool.status()):
        lines.append("Cgroups enforce each job's memory, processes and share of the CPUs.")
    for finding in findings:
        lines += entry_lines(
            f"{finding.severity}: {finding.message}", finding.machines, finding.fix
        )
    click.echo(printable("\n".join(lines)))
