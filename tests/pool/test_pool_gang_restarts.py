"""After its checkpoint code, a gang on several hosts starts again with the files of them all."""

import os
import signal

from tests.harness import until

# Each rank in turn rewrites the restart file and replaces a folder, and all say what they found.
TAKES_TURNS = """
    #!/bin/sh
    turn=$(cat restart 2>/dev/null || echo 0)
    echo $turn $(cat step*/data 2>/dev/null) >> log.$PMI_RANK
    touch $1/read-$turn-$PMI_RANK
    until [ $(ls $1/read-$turn-* | wc -l) = 4 ]; do sleep 0.02; done
    [ $turn = 4 ] && exit
    [ $PMI_RANK = $turn ] && echo $((turn + 1)) > restart
    [ $PMI_RANK = 0 ] && { rm -rf step*; mkdir step$turn; echo made$turn > step$turn/data; }
    exit 85
"""


def test_every_host_has_the_whole_checkpoint_at_each_start(start_pool):
    apart = {node: f"FILESYSTEM_DOMAIN = host{node}" for node in (1, 2)}
    site = start_pool("--nodes", 2, "--cpus", 2, node_configs=apart)
    site.write("job.sh", TAKES_TURNS, executable=True)
    job = site.submit(
        universe="mpi",
        machine_count=4,
        executable="job.sh",
        arguments=str(site.folder),
        checkpoint_exit_code=85,
    )
    ad = site.finish(job)
    assert (ad["ExitCode"], ad["NumJobStarts"], ad["NumCkpts"]) == (0, 1, 4)
    found = "0\n1 made0\n2 made1\n3 made2\n4 made3\n"
    assert [site.read(f"log.{rank}") for rank in range(4)] == [found] * 4
    assert site.read("restart") == "4\n" and "TransferNote" not in ad
    assert [path.name for path in site.folder.glob("step*")] == ["step3"]


def test_a_vacate_does_not_wait_for_ranks_whose_peers_never_started(start_pool):
    site = start_pool(
        "--nodes",
        2,
        "--cpus",
        1,
        config="REMOVE_GRACE_TIME = 1",
        node_configs={2: "FILESYSTEM_DOMAIN = far"},
    )
    site.shell("true", should_transfer_files="YES", requirements='Machine == "node2"').wait(60)
    site.write("job.sh", f"#!/bin/sh\ntrap '' TERM\ntouch {site.folder}/up\nexec sleep 600\n", True)
    mover = site.pid("mover-node2")
    os.kill(mover, signal.SIGSTOP)  # so that node2 stays in its stage-in
    try:
        job = site.submit(universe="mpi", machine_count=2, executable="job.sh")
        until((site.folder / "up").exists)
        site.client.vacate(job)
        until(lambda: site.client.status('Machine == "node2" && State == "Preempting"'))
    finally:
        os.kill(mover, signal.SIGCONT)
    until(lambda: site.ad(job).get("NumVacates") == 1)
