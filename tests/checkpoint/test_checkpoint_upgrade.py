"""Jobs and checkpoints that were stored when every node had a sandbox of its own."""

import contextlib
import json
import sqlite3

import msgspec

from minipool.checkpoint import manifest
from minipool.daemons.schedd.model.records import JobRecord
from minipool.system.home import Home
from tests.harness import until

# Each node keeps its place under one name. Node 0 also writes a file that they all need.
KEEPS_STATE = """
    #!/bin/sh
    if [ ! -e state ]; then
        echo $MINIPOOL_JOB-$_CONDOR_PROCNO > state
        [ $_CONDOR_PROCNO = 0 ] && echo shared > restart
        exit 85
    fi
    [ -e $1/go ] || exec sleep 600
    echo $(cat state restart)
"""


def rewrite_as_first_release(home):
    """Takes from every record the fields that have been added since."""
    queue = sqlite3.connect(Home(home).queue_file)
    with contextlib.closing(queue), queue:
        for key, stored in queue.execute("SELECT id, record FROM clusters").fetchall():
            old = msgspec.msgpack.encode(msgspec.msgpack.decode(stored)[:7])
            queue.execute("UPDATE clusters SET record = ? WHERE id = ?", (old, key))
        for key, stored in queue.execute("SELECT key, record FROM jobs").fetchall():
            job = msgspec.msgpack.decode(stored, type=JobRecord)
            checkpoints = [(each.name, each.platforms) for each in job.checkpoints]
            old = msgspec.msgpack.encode((job.changes, job.attempts, None, checkpoints, job.story))
            queue.execute("UPDATE jobs SET record = ? WHERE key = ?", (old, key))
    for path in home.glob("spool/*/*/checkpoints/*/*/manifest"):
        fields = json.loads(path.read_bytes().partition(b"\n")[2])
        del fields["folder"]
        fields["entries"] = [entry[:5] for entry in fields["entries"]]
        body = json.dumps(fields).encode()
        path.write_bytes(b"minipool-checkpoint 1 %s\n%s" % (manifest._checksum(b"1", body), body))


def test_they_restore_and_finish_in_sandboxes_of_their_own(site):
    site.write("job.sh", KEEPS_STATE, executable=True)
    site.write("apart.conf", "FILESYSTEM_DOMAIN = apart")
    site.cli("up", "--nodes", 2, "--cpus", 2, "--node-config", "2:apart.conf")
    job = {"executable": "job.sh", "arguments": str(site.folder), "checkpoint_exit_code": 85}
    spread = {"universe": "mpi", "machine_count": 2, "mpi_placement": "spread"}
    gang = site.submit(output="gang.$(Node)", **job, **spread).cluster
    sweep = site.submit(count=2, output="sweep.$(Process)", hold=True, **job).cluster
    until(lambda: site.ad(gang)["NumCkpts"])
    site.forget_client()
    site.cli("down")
    rewrite_as_first_release(site.home)

    site.write("go", "")
    site.write("apart.conf", "START = false")
    site.cli("up", "--nodes", 2, "--cpus", 2, "--node-config", "2:apart.conf")
    site.client.release(sweep)
    assert site.client.wait([gang, sweep], 60).ok
    assert "node2" not in site.ad(gang)["AllRemoteHosts"]
    for index in (0, 1):
        assert site.read(f"gang.{index}") == f"{gang}.0-{index} shared\n"
        assert site.read(f"sweep.{index}") == f"{sweep}.{index}-0 shared\n"
