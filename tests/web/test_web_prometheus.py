"""A real Prometheus on loopback scrapes the dashboard, set up as the manual says."""

import http.client
import json
import re
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import psutil
import pytest

from tests.harness import CACHE, REPOSITORY, until
from tests.web.dashboard import serving

PROGRAMS = CACHE / "prometheus" / "usr" / "bin"

pytestmark = pytest.mark.skipif(
    not (PROGRAMS / "prometheus").exists(), reason="no Prometheus: run tests/web/get_prometheus.sh"
)


@contextmanager
def prometheus(config):
    """Yields a function from a query to its values, which gives none until Prometheus is ready."""
    options = [f"--config.file={config}", f"--storage.tsdb.path={config.parent / 'data'}"]
    argv = [PROGRAMS / "prometheus", *options, "--web.listen-address=127.0.0.1:0"]

    def ports():
        assert server.poll() is None, "Prometheus has ended"
        sockets = psutil.Process(server.pid).net_connections()
        return [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]

    def values(query):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", f"/api/v1/query?{urlencode({'query': query})}")
            reply = connection.getresponse()
            found = json.load(reply)["data"]["result"] if reply.status == 200 else []
        return [float(series["value"][1]) for series in found]

    with subprocess.Popen(argv) as server:
        try:
            [port] = until(ports, 60)
            yield values
        finally:
            server.kill()


def test_prometheus_scrapes_with_the_manuals_configuration(pool):
    pool.shell("exit 3").wait()
    pool.shell("true", 5, requirements="Memory > 1e9")
    token = pool.folder / "token"
    with serving(pool, "--port", 0, "--token-file", token) as web:
        manual = (REPOSITORY / "docs" / "dashboard.md").read_text()
        text = re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]
        text = text.replace("/etc/prometheus/minipool.token", str(token))
        text = text.replace("127.0.0.1:9680", f"127.0.0.1:{web.port}")
        assert f'["127.0.0.1:{web.port}"]' in text
        config = pool.write("prometheus.yml", f"global:\n  scrape_interval: 2s\n{text}")
        with prometheus(config) as values:
            until(lambda: values('minipool_jobs{status="idle"}') == [5], 90, pause=0.2)
            until(lambda: values("sum(minipool_cpus)") == [8])
            until(lambda: values("min(up) * min(minipool_up) * sum(minipool_daemon_up)") == [2])
            until(lambda: values('count(minipool_job_events_total{kind="failed"} > 0)') == [1])
        metrics = web.get("/metrics").body
    lint = [PROGRAMS / "promtool", "check", "metrics"]
    done = subprocess.run(lint, input=metrics, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
