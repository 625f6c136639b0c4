"""From the commands' text to job ads. Each module holds the rules for one side of a job."""

from typing import TYPE_CHECKING

from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.rules import (
    attributes,
    checks,
    container,
    files,
    policy,
    program,
    resources,
    universe,
    urls,
)
from minipool.languages.submit.rules.draft import Draft

if TYPE_CHECKING:
    from minipool.languages.config import Config


def build_cluster(draft: Draft, config: "Config | None") -> Cluster:
    """Apply every rule in turn, and return the jobs that the draft's commands describe."""
    attributes.check_text(draft)
    if config is not None:
        attributes.set_configured(draft, config)
    attributes.set_simple(draft)
    universe.set_universe(draft)
    files.set_paths(draft)
    files.set_transfer(draft)
    container.set_container(draft)
    program.set_program(draft)
    program.set_environment(draft)
    resources.set_requests(draft)
    policy.set_policy(draft)
    universe.report_unsupported(draft)
    attributes.set_custom(draft)
    resources.set_requirements(draft)
    urls.set_urls(draft)
    attributes.set_origins(draft)
    attributes.check_reads(draft, config)
    checks.check_files(draft)
    container.send_image(draft)
    cluster = draft.finish(draft.commands.notes.warnings)
    cluster.checks_files = checks.are_wanted(draft)
    return cluster
