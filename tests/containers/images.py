"""Small images made of this host's programs, and a registry on loopback that serves them."""

import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from minipool.errors import MinipoolError
from minipool.system import apptainer
from tests.harness import CACHE

APPTAINER = CACHE / "apptainer" / "bin" / "apptainer"
PROGRAMS = ("sh", "cat", "dd", "echo", "id", "sleep")
# It says that it is inside, and is on no host's PATH.
WHERE = '#!/bin/sh\necho "inside" "$@"\n'


def require_apptainer():
    try:
        apptainer.probe(str(APPTAINER))
    except MinipoolError as error:
        pytest.skip(f"needs a working Apptainer (tests/containers/get_apptainer.sh): {error}")


def make_folder(root):
    for name in PROGRAMS:
        program = shutil.which(name, path="/bin:/usr/bin")
        libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", program], text=True))
        for source, target in {program: f"/bin/{name}", **{f: f for f in libraries}}.items():
            (copy := root / target[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
    (root / "etc").mkdir()
    (root / "bin" / "where").write_text(WHERE)
    (root / "bin" / "where").chmod(0o755)
    return root


def make_file(folder, path):
    environment = apptainer.environment(str(APPTAINER), {"HOME": str(path.parent)})
    subprocess.run([APPTAINER, "--silent", "build", path, folder], env=environment, check=True)
    return path


class Registry(ThreadingHTTPServer):
    """The part of Docker's registry API that a pull uses. It counts pulls, and can stall them."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            tar.add(folder, ".")
        self._tar = archive.getvalue()
        self.files, self.pulls, self.is_open = {}, [], threading.Event()
        self.is_open.set()
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, name, **settings):
        """Returns the image's full name. `settings` are such as Env, Entrypoint and Cmd."""
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": [_digest(self._tar)]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._blob(name, "config.v1+json", json.dumps(config).encode()),
            "layers": [self._blob(name, "layer.v1.tar+gzip", gzip.compress(self._tar, 1))],
        }
        self.files[f"/v2/{name}/manifests/latest"] = json.dumps(manifest).encode()
        return f"{self.address}/{name}"

    def _blob(self, name, kind, data):
        self.files[f"/v2/{name}/blobs/{_digest(data)}"] = data
        kind = f"application/vnd.oci.image.{kind}"
        return {"mediaType": kind, "digest": _digest(data), "size": len(data)}

    def handle_error(self, *_):
        """A client first tries TLS, and a killed one hangs up."""


_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_UNKNOWN = b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1)[:1].isalpha():  # else it is TLS
            super().handle()

    def do_GET(self):
        data = b"{}" if self.path == "/v2/" else self.server.files.get(self.path)
        if data and data.startswith(b"\x1f\x8b"):  # a layer
            self.server.pulls.append(self.path.split("/")[2])
            self.server.is_open.wait(100)
        self.send_response(200 if data else 404)
        self.send_header("Content-Type", _MANIFEST)
        self.send_header("Content-Length", str(len(data or _UNKNOWN)))
        self.end_headers()
        self.wfile.write(data or _UNKNOWN)

    def log_message(self, *_):
        pass
