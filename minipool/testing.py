"""pytest fixtures that give another project's tests a throw-away pool. They load by themselves."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from minipool.client.pool import Pool


@pytest.fixture(scope="session")
def minipool_options() -> dict[str, Any]:
    """The arguments of `Pool.start`. Override this fixture for another pool."""
    return {"nodes": 2, "cpus": 2}


@pytest.fixture(scope="session")
def minipool_session_pool(minipool_options: dict[str, Any]) -> Iterator["Pool"]:
    """One pool for the whole run."""
    from minipool.client.pool import Pool

    with Pool.start(**minipool_options) as pool:
        yield pool


@pytest.fixture
def minipool_pool(
    minipool_session_pool: "Pool", monkeypatch: pytest.MonkeyPatch
) -> Iterator["Pool"]:
    """That pool with an empty queue, and MINIPOOL_HOME set so that commands find it too."""
    pool = minipool_session_pool
    monkeypatch.setenv("MINIPOOL_HOME", str(pool.home.root))
    yield pool
    while clusters := [row["cluster"] for row in pool.totals()]:
        pool.remove(clusters, "its test has ended")
        pool.wait(clusters)
