"""What the tests of provision.sh need, on test hosts and in virtual machines alike."""

import contextlib
import secrets

NEXT_RELEASE = "99.0.0"


def copy_source(machine, source, copy, dependency=None):
    """Makes the source of `NEXT_RELEASE`."""
    machine.sh(f"""
        rm -rf {copy}; mkdir {copy}
        tar -C {source} -c --exclude __pycache__ deploy minipool pyproject.toml README.md LICENSE |
            tar -C {copy} -x
        echo '__version__ = "{NEXT_RELEASE}"' >{copy}/minipool/version.py""")
    if dependency:
        machine.run("sed", "-i", f'/^dependencies = /a "{dependency}",', f"{copy}/pyproject.toml")


def daemons(head):
    return {(daemon["Name"], daemon["Pid"]) for daemon in head.json("status", "--daemons")}


@contextlib.contextmanager
def jobs_that_run_on(head, workers, **how):
    """Each worker has a job from before the block until after it, which must end in one attempt."""
    mark = f"/dev/shm/{secrets.token_hex(4)}"
    job = head.submit(
        f"""
        shell = mkfifo -m 666 {mark} && cat {mark}
        output = {mark[-8:]}.$(node)
        should_transfer_files = YES
        requirements = Machine == "$(node)"
        queue node in {" ".join(worker.name for worker in workers)}""",
        **how,
    )
    for worker in workers:
        worker.run("sh", "-c", f"until [ -p {mark} ]; do sleep 0.2; done")
    yield
    for worker in workers:
        # With fs.protected_fifos, as Debian sets it, not even root may open it with O_CREAT.
        worker.run("timeout", 30, "dd", f"of={mark}", "conv=nocreat", input="let go\n")
    head.cli("wait", job, **how)
    ads = head.json("history", job)
    assert [ad["NumJobStarts"] for ad in ads] == [1] * len(workers)
    assert head.sh(f"cat {mark[-8:]}.*", **how) == "let go\n" * len(workers)
