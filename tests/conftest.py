"""Fixtures that give a test real daemons. Each fails the test if a daemon logs a traceback."""

import os
import signal

import pytest
from xprocess import ProcessStarter

from minipool.membership.stopping import stop_pool
from minipool.system.home import Home
from tests.harness import MINIPOOL, Site

collect_ignore = ["real_codes"]  # unless it is named, as `make test-real-codes` does

# Under `nohup` or a shell's `&`, every command that the tests start would ignore these too.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def start_in_foreground(xprocess, site, arguments):
    class Starter(ProcessStarter):
        args = [MINIPOOL, "up", "--foreground", *map(str, arguments)]
        env = site.env
        pattern = "The pool is up"
        timeout = 60
        terminate_on_interrupt = True

    name = f"pool-{os.getpid()}-{site.home.parent.name}-{site.home.name}"
    xprocess.ensure(name, Starter, restart=True)
    return xprocess.getinfo(name)


def check_logs(site):
    assert not site.internal_errors(), site.daemon_logs()


def tear_down(site):
    site.forget_client()
    stop_pool(Home(site.home))
    print(site.daemon_logs())
    check_logs(site)


@pytest.fixture
def site(tmp_path):
    """A home with no pool yet, for tests that run `up` and `down` themselves."""
    (tmp_path / "work").mkdir()
    site = Site(tmp_path / "home", tmp_path / "work")
    yield site
    tear_down(site)


@pytest.fixture
def start_pool(site, xprocess):
    """Starts a pool of the test's own: `start_pool("--nodes", 2, config="START = ...")`.

    `config` is the text of a file, pool.conf; `node_configs` has such texts by node number.
    """

    def start(*arguments, config=None, node_configs=None):
        if config is not None:
            arguments += ("--config", site.write("pool.conf", config))
        for number, text in (node_configs or {}).items():
            arguments += ("--node-config", f"{number}:{site.write(f'node{number}.conf', text)}")
        start_in_foreground(xprocess, site, arguments)
        return site

    return start


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory, xprocess):
    root = tmp_path_factory.mktemp("shared")
    site = Site(root / "home", root)
    settings = site.write("quick.conf", "PERIODIC_EXPR_INTERVAL = 0.1\nREMOVE_GRACE_TIME = 1\n")
    sizes = ("--nodes", 4, "--cpus", 2, "--memory", 2048)
    start_in_foreground(xprocess, site, (*sizes, "--config", settings))
    yield site.home
    tear_down(site)


@pytest.fixture
def pool(shared_home, tmp_path):
    """A shared pool with an empty queue: node1..node4, with 2 CPUs and 2,048 MB each."""
    site = Site(shared_home, tmp_path)
    yield site
    if clusters := [row["cluster"] for row in site.client.totals()]:
        site.client.remove(clusters)
        site.client.wait(clusters, timeout=30)
    site.forget_client()
    check_logs(site)
