"""Sums squares in a Parsl block. It prints the result, and cleans up after a line of input."""

import os

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import CondorProvider


@parsl.python_app
def square(n):
    import os

    return n * n, os.environ["MINIPOOL_JOB"]


if __name__ == "__main__":
    passed = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "STRAYS_FILE")}
    exports = "\n".join(f'export {name}="{value}"' for name, value in passed.items())
    provider = CondorProvider(init_blocks=1, mem_per_slot=1.5, worker_init=exports)
    executor = HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=1, provider=provider
    )
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, strategy_period=0.5)):
        results = [future.result() for future in [square(n) for n in range(100)]]
        [status] = provider.status(list(provider.resources))
        assert status.state.name == "RUNNING", status
        print(sum(value for value, _ in results), *{job for _, job in results}, flush=True)
        input()
