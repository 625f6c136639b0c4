"""A real `minipool web`, and plain HTTP requests to it."""

import http.client
import re
import subprocess
from contextlib import closing, contextmanager
from html import unescape
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.harness import MINIPOOL

HOSTILE = "<img src=x onerror=document.title='hit'></pre></title><script>alert(1)</script>"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: str

    @property
    def text(self):
        """What a reader sees."""
        return " ".join(unescape(re.sub(r"<[^>]*>", " ", self.body)).split())

    @property
    def ids(self):
        return re.findall(r'<td class="id"><a [^>]*>([\d.]+)<', self.body)

    @property
    def next(self):
        found = re.search(r'rel="next" href="([^"]*)"', self.body)
        return found and unescape(found[1])


class Dashboard:
    def __init__(self, process):
        self.process = process
        self.url = process.stdout.readline().strip()
        assert self.url, process.stderr.read()
        self.origin, _, self.token = self.url.partition("/?token=")
        self.port = urlsplit(self.url).port

    def request(self, path, method="GET", **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def get(self, path, status=200):
        reply = self.request(path, Authorization=f"Bearer {self.token}")
        assert status in (None, reply.status), reply.text
        return reply

    def all_ids(self, path):
        ids = []
        while path:
            reply = self.get(path)
            ids, path = ids + reply.ids, reply.next
        return ids


@contextmanager
def serving(site, *options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([MINIPOOL, "web", *map(str, options)], env=site.env, **pipes) as process:
        try:
            yield Dashboard(process)
        finally:
            process.kill()
        assert "Traceback" not in (errors := process.stderr.read()), errors
