"""After its checkpoint code, a gang on several hosts starts again with the files of them all."""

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
