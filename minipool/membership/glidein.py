"""An execute node for the length of one Slurm allocation.

`python -m minipool.membership.glidein SECONDS GRACE IDLE [CONFIG]...`, with a token on stdin. The
node leaves GRACE seconds before the allocation ends, or once it has been idle for IDLE seconds,
and takes its folder with it.
"""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from minipool.errors import MinipoolError
from minipool.membership.joining import enrol_node
from minipool.membership.starting import start_pool
from minipool.membership.stopping import has_exited, stop_pool
from minipool.membership.token import Token
from minipool.system.home import Home
from minipool.system.host import wait_until

POLL_SECONDS = 0.2
# The rest of the grace is for killing what has not saved, and for reporting it.
CHECKPOINT_SHARE = 0.8
LOG_TAIL_LINES = 20


def main(seconds: str, grace: str, idle: str, *configs: str) -> None:
    leave_at = time.monotonic() + int(seconds) - int(grace)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Slurm has ended the allocation."))
    token = Token.parse(sys.stdin.read())
    with tempfile.TemporaryDirectory(prefix="minipool-", ignore_cleanup_errors=True) as folder:
        home, settings = Home(folder), Path(folder, "slurm.conf")
        settings.write_text(_settings(int(grace), int(idle)))
        name = f"slurm-{os.environ['SLURM_JOB_ID']}"
        try:
            layout = enrol_node(
                home, token, None, usual_name=name, configs=(str(settings), *configs)
            )
            # If this process is killed, the pipe closes and the master stops.
            master = start_pool(home, layout, stop_pipe=os.pipe()[0]).master_pid
            print(f"{layout.joined_as} is up, in the pool at {home.contact().host}.", flush=True)
            gone = wait_until(lambda: has_exited(master), leave_at - time.monotonic(), POLL_SECONDS)
            print("Leaving: idle." if gone else "Leaving: time is nearly up.")
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            stop_pool(home)
            for log in sorted(home.root.glob("log/start*.log")):
                tail = log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
                print(f"--- the end of {log.name}", *tail, sep="\n")


def _settings(grace: int, idle: int) -> str:
    cpus = int(os.environ["SLURM_CPUS_ON_NODE"])
    memory = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    memory = memory or cpus * int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    return (
        f"NUM_CPUS = {cpus}\n"
        f"MEMORY = {memory}\n"
        f"STARTD_NOCLAIM_SHUTDOWN = {idle}\n"
        f"SHUTDOWN_GRACEFUL_TIMEOUT = {grace * CHECKPOINT_SHARE:g}\n"
        "ENFORCE_CGROUPS = false\n"  # the allocation's groups are Slurm's to manage
    )


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except MinipoolError as error:
        sys.exit(f"minipool: {error}")
