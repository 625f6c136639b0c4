"""A daemon that cannot be started is a failure to try again, and never the end of the master."""

import errno
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from minipool.daemons.master import children
from minipool.daemons.master.core import Exited, Start


@pytest.mark.parametrize("daemon", ["files", "schedd", "startd-a"])
@pytest.mark.parametrize("log", ["daemon.log", "gone/daemon.log"])
def test_a_failed_fork_is_reported_as_an_exit(tmp_path, monkeypatch, daemon, log):
    home = SimpleNamespace(
        pid_of=lambda _: None, log_file=lambda _: tmp_path / log, failures_file=tmp_path / "failed"
    )
    shell = Mock(home=home, contact=SimpleNamespace(bound="127.0.0.1", port=0))
    monkeypatch.setattr(children.ports, "bind", lambda *_: children.socket.socket())
    monkeypatch.setattr(
        children, "start_daemon", Mock(side_effect=OSError(errno.EAGAIN, "No fork"))
    )
    children.Children(shell, SimpleNamespace(joined_as=None)).perform([Start(daemon)])
    if daemon == "files":
        _, on_first_caller = shell.watch.call_args.args
        on_first_caller()
    shell.driver.event.assert_called_once_with(Exited(daemon, 1))
    assert home.failures_file.read_text() == daemon
