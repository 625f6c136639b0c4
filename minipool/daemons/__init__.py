"""The processes that form a pool. Each is a core that does no I/O, under a thin shell."""

import sys

from minipool.system.memory import tune_gc

if sys.argv[:1] == ["-m"]:  # `python -m` is about to import a daemon
    tune_gc()
    # msgspec loads this if it is installed, though it has no need of it: 1 MiB for each daemon.
    sys.modules.setdefault("typing_extensions", None)  # type: ignore[arg-type]
    import msgspec  # noqa: F401

    del sys.modules["typing_extensions"]
