import pytest

from tests.cluster.conftest import shared_lab  # noqa: F401
from tests.containers.images import APPTAINER, Registry, make_folder, require_apptainer
from tests.gpus.conftest import driver  # noqa: F401


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """A folder with a shell, a few tools and `where`."""
    require_apptainer()
    return make_folder(tmp_path_factory.mktemp("image"))


@pytest.fixture
def registry(image):
    with Registry(image) as registry:
        yield registry
        registry.is_open.set()
        registry.shutdown()


@pytest.fixture
def start_node(start_pool, image):
    """Starts a pool that has Apptainer: `start_node(MORE_SETTINGS)`."""

    def start(settings="", nodes=1, cpus=2):
        config = f"SINGULARITY = {APPTAINER}\n{settings}"
        return start_pool("--nodes", nodes, "--cpus", cpus, "--memory", 2048, config=config)

    return start
