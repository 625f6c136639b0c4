"""Under `universe = standard` too, a job may open its stdout and stderr again by name."""

import pytest

from tests.harness import CRIU, needs_criu, until

SCRIPT = """
    #!/bin/bash
    echo one; echo two > /dev/stdout; echo three > /dev/stderr; echo four > /dev/stderr
    for gate in 1 2; do
        : > $1/at$gate
        until [ -e $1/go$gate ]; do :; done
        echo out$gate > /dev/stdout; echo err$gate > /dev/stderr
    done
"""


@needs_criu
@pytest.mark.parametrize(("transfer", "error"), [("NO", "err"), ("YES", "err"), ("YES", "out")])
def test_no_line_is_lost_before_or_after_a_restore(start_pool, transfer, error):
    site = start_pool("--cpus", 1, config=f"CRIU = {CRIU}")
    site.write("job.sh", SCRIPT, executable=True)
    files = {"output": "out", "error": error, "should_transfer_files": transfer}
    job = site.submit(universe="standard", executable="job.sh", arguments=str(site.folder), **files)
    for gate in (1, 2):
        until((site.folder / f"at{gate}").exists)
        site.client.vacate(job)
        site.until_started(job, gate + 1)
        site.write(f"go{gate}", "")
    assert job.wait(60).ok and site.ad(job)["NumCkpts"] == 2
    if error == "out":
        assert site.read("out") == "one\ntwo\nthree\nfour\nout1\nerr1\nout2\nerr2\n"
    else:
        assert site.read("out") == "one\ntwo\nout1\nout2\n"
        assert site.read("err") == "three\nfour\nerr1\nerr2\n"
