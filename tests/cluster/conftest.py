import pytest

from tests.cluster.hosts import new_lab


@pytest.fixture
def lab():
    with new_lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def shared_lab():
    with new_lab() as lab:
        yield lab
