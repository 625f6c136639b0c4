"""Loaded through PYTHONPATH by every Python 3 that a gang starts, with or without minipool.

mpi4py calls MPI_Finalize as Python exits, even after an error, and would wait there for ever for
ranks that wait for this one. This turns such an exit into MPI_Abort, as `python -m mpi4py` does.
It also says when MPI found no launcher, for the starter to read.
"""

import atexit
import gc
import os
import sys

ABORT_WITHIN_SECONDS = 3  # even if a thread or an exit handler holds Python up
PEERS_SECONDS = 0.3  # when all ranks leave alike, as after a usage message, let them print first

_pid = os.getpid()


def _abort_at_exit(status: int) -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or os.getpid() != _pid or not mpi.Is_initialized() or mpi.Is_finalized():
        return False
    if mpi.COMM_WORLD.Get_size() == 1 and os.environ.get("MINIPOOL_UNIVERSE_SIZE", "1") == "1":
        return False  # it has no peer, parent or child
    mpi._set_abort_status(status)
    return True


def _note_if_alone() -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    sizes = (os.environ.get("PMI_SIZE"), os.environ.get("OMPI_COMM_WORLD_SIZE"))
    if mpi is None or "1" in sizes or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    if mpi.COMM_WORLD.Get_size() == 1:
        print("minipool: this process ran in an MPI world of one", file=sys.stderr, flush=True)


def _watch_exceptions() -> None:
    show = sys.excepthook

    def on_exception(*details: object) -> None:
        show(*details)  # type: ignore[arg-type]
        if _abort_at_exit(1):
            import signal

            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(ABORT_WITHIN_SECONDS)

    sys.excepthook = on_exception
    # For a program that sets a hook of its own.
    atexit.register(lambda: hasattr(sys, "last_value") and _abort_at_exit(1))


def _watch_threads() -> None:
    """Notices a thread that an MPI error ends, for which MPIPoolExecutor would wait for ever."""
    import threading

    show = getattr(threading, "excepthook", None)  # since Python 3.8

    def on_exception(details: "threading.ExceptHookArgs") -> None:
        show(details)  # type: ignore[misc]
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and isinstance(details.exc_value, mpi.Exception) and not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)

    threading.excepthook = on_exception


def _on_exit_request(code: object) -> None:
    status = code % 256 if isinstance(code, int) else int(code is not None)
    if str(status) in ("0", os.environ.get("MINIPOOL_CHECKPOINT_EXIT_CODE")):
        return
    if _abort_at_exit(status):
        import time

        note = f"minipool: this rank exited with code {status} without completing MPI_Finalize"
        atexit.register(time.sleep, PEERS_SECONDS)
        atexit.register(print, note, file=sys.stderr, flush=True)


def _watch_exit_requests() -> None:
    """Notices an uncaught SystemExit. Python has no hook, but it reads `code`, with no caller."""
    attributes = gc.get_referents(vars(SystemExit))[0]
    slot = attributes["code"]

    def read(request: SystemExit) -> object:
        code = slot.__get__(request)
        if sys._getframe().f_back is None:
            _on_exit_request(code)
        return code

    def exit(status: object = None, /) -> None:
        raise SystemExit(status)

    attributes["code"] = property(read, slot.__set__, slot.__delete__)
    # Before Python 3.12, the built-in one leaves the exception unmade if nothing catches it.
    exit.__doc__ = sys.exit.__doc__
    sys.exit = exit  # type: ignore[assignment]


def _find_scripts_in_own_sandbox() -> None:
    """Finds the script here, which MPIPoolExecutor's workers run by their parent's path."""
    import runpy

    run_path, scratch = runpy.run_path, os.environ.get("_CONDOR_SCRATCH_DIR", "")

    def run_here(path: str, *arguments: object, **options: object) -> object:
        _, sandboxed, name = os.fspath(path).partition("/execute/")
        if sandboxed and not os.path.exists(path):
            path = os.path.join(scratch, name.partition("/scratch/")[2])
        return run_path(path, *arguments, **options)  # type: ignore[arg-type]

    runpy.run_path = run_here  # type: ignore[assignment]


def _load_shadowed() -> None:
    """The interpreter's own sitecustomize, if it has one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        pass
    finally:
        sys.modules.setdefault("sitecustomize", this)


atexit.register(_note_if_alone)
_watch_exceptions()
_watch_threads()
if sys.implementation.name == "cpython":
    _watch_exit_requests()
if "MINIPOOL_SPAWNED" in os.environ:
    _find_scripts_in_own_sandbox()
_load_shadowed()
