"""Where the real programs are."""

import pytest

from tests.harness import CACHE


def installed(environment, command):
    """The path of a command that get_codes.sh installs. Skips the test if it is missing."""
    path = CACHE / "codes" / environment / "bin" / command
    if not path.exists():
        pytest.skip(f"{environment} is not installed: run tests/real_codes/get_codes.sh")
    return path
