import pytest


@pytest.fixture
def executor(pool):
    """One worker, so that calls follow one another in one process."""
    with pool.client.executor(max_workers=1) as executor:
        yield executor
