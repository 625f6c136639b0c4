"""Real starters, without the rest of a pool."""

import shutil
import tempfile
from pathlib import Path

import pytest

from minipool.protocol.ids import Account
from tests.starter.driver import Driver

NOBODY = Account(65534, 65534, (65534,))


@pytest.fixture(scope="session")
def shared_driver(tmp_path_factory):
    """Its home has a long path with spaces in it."""
    root = tmp_path_factory.mktemp("starters") / ("a long name " * 9).strip()
    root.mkdir()
    driver = Driver(root, starters=2)
    yield driver
    driver.close()


@pytest.fixture
def driver(shared_driver, tmp_path):
    shared_driver.work = tmp_path
    yield shared_driver
    shared_driver.forget_all()


@pytest.fixture
def open_driver():
    """Starters of the test's own, in a folder that any account can enter."""
    root = Path(tempfile.mkdtemp())
    root.chmod(0o755)
    driver = Driver(root, starters=2)
    driver.work.chmod(0o777)
    yield driver
    driver.close()
    shutil.rmtree(root)
