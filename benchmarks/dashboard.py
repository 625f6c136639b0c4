"""The dashboard's pages with 10,000 and 100,000 jobs, in one cluster and in a cluster each."""

import http.client
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from urllib.parse import urlsplit

from benchmarks.measure import BIN, TRUE, Row, Samples, interleaved, milliseconds, running_pool

STUCK = TRUE | {"requirements": "Memory > 1e9"}
RUN_JOBS = 1000  # enough to fill the timeline


def rows(repeats: int) -> Iterator[Row]:
    for shape, many in ("one cluster", False), ("a cluster each", True):
        small, large = _pages(10_000, many, repeats), _pages(100_000, many, repeats)
        for page, taken in large.items():
            work = f"{page}, 100,000 jobs in {shape}"
            yield Row(work, "ms", taken, "10,000 jobs", small[page], "250 ms")


def _pages(count: int, many: bool, repeats: int) -> dict[str, Samples]:
    with running_pool("--cpus", 8) as pool, _dashboard() as get:

        def timed(paths: dict[str, str]) -> dict[str, Samples]:
            samples = interleaved(1 + 3 * repeats, *(partial(get, path) for path in paths.values()))
            return {name: milliseconds(s[1:]) for name, s in zip(paths, samples, strict=True)}

        pool.submit(TRUE, RUN_JOBS).wait()
        for _ in range(count if many else 1):
            last = pool.submit(STUCK, 1 if many else count)
        cluster = f"/jobs/{last.cluster}"
        queued = {
            "overview": "/",
            "queue": "/queue",
            "idle clusters": "/queue?stage=idle",
            "a cluster's last page": f"{cluster}?after={last.cluster}.{max(0, last.count - 50)}",
            "a job": f"{cluster}.{last.count - 1}",
            "metrics": "/metrics",
        }
        taken = timed(queued)
        pool.act("remove", None)
        pool.wait(last)
        ended = {"history": "/history", "a cluster's history": cluster, "overview once ended": "/"}
        return taken | timed(ended)


@contextmanager
def _dashboard() -> Iterator[Callable[[str], None]]:
    argv = [str(BIN / "minipool"), "web", "--port", "0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = urlsplit(server.stdout.readline().strip())
            headers = {"Authorization": f"Bearer {url.query.removeprefix('token=')}"}

            def get(path: str) -> None:
                with closing(http.client.HTTPConnection(url.netloc)) as connection:
                    connection.request("GET", path, headers=headers)
                    response = connection.getresponse()
                    if not response.read() or response.status != 200:
                        raise RuntimeError(f"{path} gave {response.status}")

            yield get
        finally:
            server.terminate()
