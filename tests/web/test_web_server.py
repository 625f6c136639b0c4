"""Starting and stopping `minipool web`, and who may see it."""

import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from minipool.cli.web import DEFAULT_PORT
from tests.harness import until
from tests.web.dashboard import serving

PATHS = ["/", "/queue", "/history", "/jobs/1.0", "/metrics", "/static/live.js", "/nothing"]


@pytest.mark.parametrize("path", PATHS)
def test_everything_needs_the_token(web, path):
    assert web.request(path).status == 401
    assert web.request(f"{path}?token=%C3%A9").status == 401
    assert web.request(path, Authorization=f"Bearer {web.token[:-1]}").status == 401
    assert web.request(path, Cookie=f"minipool-{web.port}=").status == 401


def test_the_token_is_traded_for_a_cookie(web):
    reply = web.request(f"/queue?stage=held&token={web.token}")
    assert (reply.status, reply.headers["location"]) == (303, f"{web.origin}/queue?stage=held")
    assert "HttpOnly" in reply.headers["set-cookie"]
    assert web.request("/", Cookie=reply.headers["set-cookie"].partition(";")[0]).status == 200
    assert web.request(f"/metrics?token={web.token}").status == 200


def test_only_loopback_names_are_served(web):
    def status(host):
        return web.request("/", Host=host, Authorization=f"Bearer {web.token}").status

    assert {status(host) for host in ("localhost:8000", "127.0.0.1", "[::1]:1")} == {200}
    assert {status(host) for host in ("a.test", "localhost.a.test", "localhost:1@a.test")} == {400}
    sockets = psutil.Process(web.process.pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_every_reply_has_the_policy_and_nothing_can_be_posted(web):
    for reply in web.get("/"), web.request("/"), web.get("/static/style.css"):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    assert web.request("/", "POST", Authorization=f"Bearer {web.token}").status == 405


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_quietly(site, stop):
    with serving(site, "--port", 0) as web:
        web.get("/metrics")
        web.process.send_signal(stop)
        assert (web.process.wait(30), web.process.stderr.read()) == (0, "")


def test_a_taken_port_is_replaced_unless_it_was_asked_for(site):
    with ExitStack() as stack:
        with suppress(OSError):  # taken already, which does as well
            stack.enter_context(socket.create_server(("127.0.0.1", DEFAULT_PORT)))
        web = stack.enter_context(serving(site))
        assert web.port != DEFAULT_PORT
        refusal = site.cli("web", "--port", web.port, check=False)
        assert refusal.returncode == 1 and f"Cannot listen on port {web.port}" in refusal.stderr


def test_a_token_file_outlasts_a_restart(site):
    file = site.folder / "token"
    with serving(site, "--port", 0, "--token-file", file) as web:
        assert file.read_text() == f"{web.token}\n" and file.stat().st_mode & 0o777 == 0o600
    file.write_bytes(f"\ufeff{web.token}\r\n".encode())
    with serving(site, "--port", 0, "--token-file", file) as again:
        assert again.token == web.token
    file.chmod(0o644)
    assert "chmod" in site.cli("web", "--token-file", file, check=False).stderr
    file.write_text("\n")
    assert "must hold a token" in site.cli("web", "--token-file", file, check=False).stderr


def test_without_the_extra_it_says_how_to_install_it(site):
    code = "import sys; sys.modules['uvicorn'] = None; from minipool.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "web"], capture_output=True, env=site.env)
    assert done.returncode == 1 and b"pip install '.[web]'" in done.stderr


def test_it_follows_a_pool_that_comes_and_goes(site):
    with serving(site, "--port", 0) as web:
        for _ in range(2):
            assert "minipool up" in web.get("/", 503).text
            assert "minipool_up 0" in web.get("/metrics").body
            site.cli("up", "--nodes", 1)
            until(lambda: "node1" in web.get("/machines", None).text)
            assert "minipool_up 1" in web.get("/metrics").body
            site.cli("down")


def test_a_frozen_pool_does_not_keep_it_from_ending(start_pool):
    site = start_pool("--nodes", 0)
    schedd = psutil.Process(site.pid("schedd"))
    with serving(site, "--port", 0) as web, socket.create_connection(("127.0.0.1", web.port)) as s:
        schedd.suspend()
        try:
            s.sendall(
                f"GET /metrics?token={web.token} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            )
            port = site.client.session.contact.port + 1
            server = psutil.Process(web.process.pid)
            until(lambda: any(c.raddr and c.raddr.port == port for c in server.net_connections()))
            web.process.terminate()
            assert web.process.wait(30) == 0
        finally:
            schedd.resume()
