import pytest

from tests.harness import Site
from tests.web.dashboard import serving


@pytest.fixture(scope="session")
def web(shared_home):
    """The dashboard of the `pool` fixture's pool."""
    with serving(Site(shared_home, shared_home), "--port", 0) as dashboard:
        yield dashboard
