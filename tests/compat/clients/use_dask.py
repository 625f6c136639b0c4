"""Sums squares on two dask workers. It prints the result, and cleans up after a line of input."""

import os

from dask_jobqueue import HTCondorCluster
from distributed import Client

if __name__ == "__main__":
    with (
        HTCondorCluster(
            cores=1,
            memory="500MB",
            disk="10MB",
            nanny=False,
            log_directory="logs",
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
            job_extra_directives={"getenv": "PYTHONPATH, STRAYS_FILE"},
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=90)
        total = client.submit(sum, client.map(lambda n: n * n, range(100))).result()
        print(total, *client.run(os.getenv, "MINIPOOL_JOB").values(), flush=True)
        input()
