"""Where the real programs are."""

import pytest

from tests.harness import CACHE, until


def installed(environment, command):
    """The path of a command that get_codes.sh installs. Skips the test if it is missing."""
    path = CACHE / "codes" / environment / "bin" / command
    if not path.exists():
        pytest.skip(f"{environment} is not installed: run tests/real_codes/get_codes.sh")
    return path


def vacate_twice(site, job):
    """Each time once the attempt has made a checkpoint. `site` is a `Site` or a test host."""
    for start in (1, 2):
        until(lambda n=start: site.ad(job)["NumJobStarts"] == n, timeout=300)
        made = site.ad(job)["NumCkpts"]
        until(lambda n=made: site.ad(job)["NumCkpts"] > n, timeout=300)
        site.cli("vacate", job)
