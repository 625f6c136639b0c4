"""One copy to or from a URL, by the built-in client or by a plug-in."""

import errno
import os
import shutil
import socket
import ssl
import subprocess

import pytest

from minipool.protocol.job_ad import urls
from minipool.protocol.transfer import UrlSettings
from minipool.transfer.urls import built_in, plugins
from minipool.transfer.urls.request import Copy
from tests.transfer.rig import read_tree
from tests.transfer.servers import PASSWORD, PLUGIN, ZIPPED, Server


@pytest.fixture
def local(tmp_path):
    return tmp_path / "local"


@pytest.fixture
def copy(local, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(built_in, "LONGEST_PAUSE_SECONDS", 0)

    def copy(url, upload=False, timeout=30):
        settings = UrlSettings({}, None, [], timeout, retries=2, lifetime=60)
        return built_in.transfer(Copy(url, str(local)), upload, settings)

    return copy


@pytest.mark.parametrize(
    ("path", "expected"),
    [("a?x=1", b"1"), ("302/307/a", b"1"), ("flaky/a", b"whole"), ("zipped/a.gz", ZIPPED)],
)
def test_a_download_has_the_servers_bytes(web, copy, local, path, expected):
    web.files["/a"] = b"1"
    assert copy(f"{web.url}/{path}") is None
    assert local.read_bytes() == expected


@pytest.mark.parametrize(
    ("path", "number", "cause", "asked"),
    [
        ("missing", 404, "404 Not Found", 1),
        ("206/a", 206, "206 Partial Content", 1),
        ("503/a", 503, "503 Service Unavailable (3 tries)", 3),
        ("short/a", errno.EIO, "before the whole file", 3),
        ("chunks/a", errno.EIO, "before the whole file", 3),
        ("loop/a", errno.EIO, "20 redirects", 21),
        (f"to-file{__file__}", errno.EPROTONOSUPPORT, "neither http nor https", 1),
    ],
    ids=lambda value: str(value)[:7],
)
def test_a_failed_download_names_its_cause(web, copy, path, number, cause, asked):
    failure = copy(f"{web.url}/{path}?token={PASSWORD}")
    assert failure.message.startswith(f"cannot fetch {web.url}/{path}?...: ")
    assert cause in failure.message and PASSWORD not in failure.message
    assert (failure.number, web.asked.total()) == (number, asked)


def test_a_server_that_stalls_or_is_not_there(web, copy):
    assert copy(f"{web.url}/stalls/a", timeout=0.1).number == errno.ETIMEDOUT
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failure = copy(f"http://127.0.0.1:{closed.getsockname()[1]}/a")
    assert failure.message.endswith("Connection refused (3 tries)")


def test_a_password_is_sent_and_never_shown(web, copy):
    web.files["/a"] = b"1"
    assert copy(f"{web.private_url}/a") is None
    for password in ("wrong-one", "wrong/one", "wrong#one", "wrong?one", "wrong@one"):
        assert "wrong" not in copy(f"{web.private_url}/a".replace(PASSWORD, password)).message


def test_the_jobs_netrc_and_proxy_are_used(web, copy, local, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login ann password {PASSWORD}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    web.files |= {"/a": b"1", f"{web.url}/a": b"through the proxy"}
    assert copy(f"{web.url}/private/a") is None
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", web.url)
    assert copy(f"{web.url}/a") is None and local.read_bytes() == b"through the proxy"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
def test_https_needs_a_certificate_that_the_job_trusts(copy, local, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *more], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = Server(tls)
    try:
        server.files["/a"] = b"1"
        assert "certificate is refused" in copy(f"{server.url}/a").message
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert "mismatch" in copy(f"https://localhost:{server.server_port}/a").message
        assert not local.exists()
        assert copy(f"{server.url}/a") is None and local.read_bytes() == b"1"
    finally:
        server.close()


@pytest.mark.parametrize("content", [b"", b"1"])
def test_an_upload_follows_only_a_redirect_that_keeps_its_body(web, copy, local, content):
    local.write_bytes(content)
    web.files["/b"] = b"old"
    assert copy(f"{web.url}/307/a", upload=True) is None
    assert copy(f"{web.url}/302/b", upload=True).number == 302
    assert web.files == {"/a": content, "/b": b"old"}


def test_file_urls_name_regular_files(copy, local, tmp_path):
    local.write_text("1")
    assert copy(f"file://{tmp_path}/new/a%20b", upload=True) is None
    local.unlink()
    assert copy(f"file://localhost{tmp_path}/new/a%20b") is None
    assert read_tree(tmp_path) == {"local": "1", "new/a b": "1"}
    os.mkfifo(tmp_path / "pipe")
    for upload in (False, True):
        assert copy(f"file://{tmp_path}/pipe", upload).number == errno.EINVAL
        assert copy(f"file://{tmp_path}/new", upload).number == errno.EISDIR
        assert "three slashes" in copy("file://new/a", upload).message


def program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("refuses", "bad [token] ..."),
        ("crashes", "exited with 1: no luck with store://crashes?..."),
        ("silent", "no result came for this file, though the plug-in plugin exited with 0"),
        ("lies", "made no such file"),
    ],
)
def test_a_plugin_must_account_for_each_file(tmp_path, monkeypatch, name, cause):
    monkeypatch.setenv("STORE", str(tmp_path))
    (tmp_path / "good").write_text("1")
    plugin = plugins.Plugin(program(tmp_path / "plugin", PLUGIN))
    copies = [Copy(f"store://{n}?token={PASSWORD}", f"{tmp_path}/{n}.in") for n in ("good", name)]
    [failure] = plugins.transfer(plugin, copies, False, str(tmp_path))
    assert failure.message.startswith(f"cannot fetch store://{name}?...: ")
    assert failure.message.endswith(cause)


def test_plugins_say_what_they_do_and_old_ones_take_a_file_at_a_time(tmp_path, local):
    script = """#!/bin/sh\n[ $1 = -classad ] && echo 'SupportedMethods = "a, b"' || echo $1 >$2"""
    old, new = program(tmp_path / "old", script), program(tmp_path / "new", PLUGIN)
    found, problems = plugins.discover([old, new, f"{tmp_path}/missing", shutil.which("true")])
    assert found == {"a": (old, False), "b": (old, False), "store": (new, True)}
    assert "No such file" in problems[0] and "no SupportedMethods" in problems[1]
    assert plugins.transfer(found["a"], [Copy("a://x", str(local))], False, str(tmp_path)) == []
    assert local.read_text() == "a://x\n"


@pytest.mark.parametrize(
    ("url", "name", "shown"),
    [
        ("https://u:p@h:1/d/a.gz?k=x/y#z", "a.gz", "https://h:1/d/a.gz?..."),
        ("https://u:p/q@h/a", "a", "https://h/a"),
        ("https://h:1/a@2/b", "b", "https://h:1/a@2/b"),
        ("http://[::1]:1/a", "a", "http://[::1]:1/a"),
        ("osdf:///d/a%20b", "a%20b", "osdf:///d/a%20b"),
        ("http://h", "", "http://h"),
        ("http://h/d/..", "", "http://h/d/.."),
    ],
)
def test_what_a_url_is_called(url, name, shown):
    assert (urls.file_name(url), urls.shown(url)) == (name, shown)
