import pytest

from tests.mpi.installations import Programs
from tests.starter.fixtures import driver, open_driver, shared_driver

__all__ = ["driver", "open_driver", "shared_driver"]


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return Programs(tmp_path_factory.mktemp("programs"))
