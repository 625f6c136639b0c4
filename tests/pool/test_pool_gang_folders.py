"""Which folder the ranks of a gang work in, and what becomes of the files of several folders."""

import pytest

from minipool.protocol.codes import Hold
from tests.harness import until

# Rank 0 alone writes the restart file, and every rank reads it. The last rank is slow to finish.
TURNS = """
    #!/usr/bin/env python3
    import os, sys, time
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    turn = int(open("restart").read()) if os.path.exists("restart") else 0
    assert world.allgather(turn) == [turn] * world.size
    if os.path.exists(gate := f"{sys.argv[1]}/stop-at-{turn}"):
        open(f"{gate}.{world.rank}", "w").close()
        time.sleep(600)
    if world.rank == 0:
        with open("restart", "w") as file:
            file.write(str(turn + 1))
    rank = world.rank
    MPI.Finalize()
    time.sleep(0.2 if rank == 3 else 0)
    with open("results", "a") as file:
        print(turn, rank, file=file)
    sys.exit(85 if turn < 2 else 0)
"""
EVERY_TURN = [f"{turn} {rank}" for turn in range(3) for rank in range(4)]
MPI = {"universe": "mpi", "machine_count": 4}
PARALLEL = {
    "universe": "parallel",
    "machine_count": 3,
    "should_transfer_files": "YES",
    "+ParallelShutdownPolicy": '"WAIT_FOR_ALL"',
}


def submit_turns(site, **commands):
    site.write("turns.py", TURNS, executable=True)
    for turn in (1, 2):
        site.write(f"stop-at-{turn}", "")
    arguments = str(site.folder)
    return site.submit(
        executable="turns.py", arguments=arguments, checkpoint_exit_code=85, **MPI, **commands
    )


def vacate_at(site, job, turn):
    until(lambda: len(list(site.folder.glob(f"stop-at-{turn}.*"))) == 4)
    (site.folder / f"stop-at-{turn}").unlink()
    site.client.vacate(job)


@pytest.mark.parametrize(
    "commands",
    [
        {},
        {"transfer_checkpoint_files": "restart, results"},
        {"should_transfer_files": "YES"},
        {"transfer_output_files": "results", "transfer_checkpoint_files": "restart, results"},
    ],
    ids=["in place", "in place with a list", "sandbox", "sandbox with lists"],
)
def test_the_ranks_of_one_host_share_a_folder_through_two_vacates(pool, commands):
    job = submit_turns(pool, **commands)
    for turn in (1, 2):
        vacate_at(pool, job, turn)
    ad = pool.finish(job)
    assert (ad["ExitCode"], ad["NumJobStarts"], ad["NumCkpts"]) == (0, 3, 2)
    assert sorted(pool.read("results").splitlines()) == EVERY_TURN and "TransferNote" not in ad


def test_each_node_brings_its_own_files_to_the_shared_folder(pool):
    for node in range(4):
        pool.write(f"in.{node}", f"{node}\n")
    script = 'cat in.* > out.$_CONDOR_PROCNO; [ "$PWD" = "$_CONDOR_SCRATCH_DIR" ] && echo same'
    job = pool.shell(
        script,
        transfer_input_files="in.$(Node)",
        transfer_output_files="out.$(Node)",
        transfer_output_remaps='"out.$(Node) = got/$(Node)"',
        output="said",
        **MPI,
    )
    assert job.wait(60).ok and pool.read("said") == "same\n" * 4
    assert [pool.read(f"got/{node}") for node in range(4)] == ["0\n1\n2\n3\n"] * 4


def test_kinds_of_node_run_their_own_programs_in_one_folder(pool):
    for name in "ab":
        pool.write(name, f"#!/bin/sh\necho {name} >> both\n")
    job = pool.submit(
        "universe = mpi\nshould_transfer_files = YES\nmachine_count = 1\n"
        "executable = a\nqueue\nexecutable = b\nqueue\n"
    )
    assert job.wait(60).ok and sorted(pool.read("both").split()) == ["a", "b"]


def test_nodes_that_give_one_name_different_meanings_keep_their_own_folders(pool):
    for node in range(4):
        pool.write(f"{node}/data", f"{node}\n")
    job = pool.shell(
        "[ -e copy ] && exit; cp data copy; exit 85",
        transfer_input_files="$(Node)/data",
        transfer_output_remaps='"copy = copy.$(Node)"',
        checkpoint_exit_code=85,
        **MPI,
    )
    assert job.wait(60).ok and "TransferNote" not in pool.ad(job)
    assert [pool.read(f"copy.{node}") for node in range(4)] == ["0\n", "1\n", "2\n", "3\n"]


@pytest.fixture
def hosts(start_pool):
    """node1 has the submitter's files. Each other node stands for a host that shares none."""
    apart = {node: f"FILESYSTEM_DOMAIN = host{node}" for node in (2, 3)}
    return start_pool("--nodes", 3, "--cpus", 4, node_configs=apart)


def test_a_gang_restarts_from_its_whole_checkpoint_in_any_grouping(hosts):
    # Each attempt takes one turn, and then waits. Rank 0 counts; each rank logs what it found.
    script = f"""
        [ -e $TMPDIR/.minipool-done-$PMI_RANK ] && exec sleep 600
        touch $TMPDIR/.minipool-done-$PMI_RANK
        turn=$(cat restart 2>/dev/null || echo 0)
        echo $turn >> log.$PMI_RANK; touch {hosts.folder}/read-$turn-$PMI_RANK
        until [ $(ls {hosts.folder}/read-$turn-* | wc -l) = 4 ]; do sleep 0.02; done
        [ $PMI_RANK = 0 ] && {{ echo $((turn + 1)) > restart; rm -f old.*; touch old.$turn; }}
        [ $turn = 3 ] || exit 85"""
    hosts.write("job.sh", f"#!/bin/sh\n{script}\n", executable=True)
    job = hosts.submit(executable="job.sh", checkpoint_exit_code=85, mpi_placement="spread", **MPI)
    for turn, change in enumerate([("node1", "node2"), ("node3",), ()], 1):
        until(lambda n=turn: hosts.ad(job)["NumCkpts"] == n)
        hosts.client.hold(job)
        until(lambda: hosts.ad(job)["CurrentHosts"] == 0)
        for machine in ("node1", "node2", "node3"):
            hosts.cli("drain" if machine in change else "undrain", machine)
        hosts.client.release(job)
    ad = hosts.finish(job)
    assert ad["ExitCode"] == 0 and "TransferNote" not in ad
    assert [hosts.read(f"log.{rank}").split() for rank in range(4)] == [list("0123")] * 4
    assert hosts.read("restart") == "4\n"
    assert [path.name for path in hosts.folder.glob("old.*")] == ["old.3"]


def test_differing_files_of_a_checkpoint_go_back_to_their_own_nodes(hosts):
    script = f"""
        [ -e {hosts.folder}/go ] && exec cp where seen.$PMI_RANK
        [ -e $TMPDIR/again.$PMI_RANK ] && exec sleep 600
        echo $MINIPOOL_MACHINE > where; touch $TMPDIR/again.$PMI_RANK; exit 85"""
    hosts.write("job.sh", f"#!/bin/sh\n{script}\n", executable=True)
    job = hosts.submit(executable="job.sh", checkpoint_exit_code=85, mpi_placement="spread", **MPI)
    until(lambda: hosts.ad(job)["NumCkpts"])
    before = [slot.partition("@")[2] for slot in hosts.ad(job)["RemoteHosts"].split(",")]
    assert "where" in hosts.ad(job)["TransferNote"] and len(set(before)) == 3
    hosts.write("go", "")
    hosts.client.drain("node2")
    hosts.client.drain("node3")
    assert job.wait(60).ok
    assert [hosts.read(f"seen.{rank}").strip() for rank in range(4)] == before
    assert {path.read_text().strip() for path in hosts.folder.glob("where*")} == set(before)


def test_a_sandbox_and_a_node_that_runs_in_place_lose_nothing_of_each_other(hosts):
    script = "[ $MINIPOOL_MACHINE = node1 ] && sleep 0.5; echo $PMI_RANK >> results"
    job = hosts.shell(script, mpi_placement="spread", **MPI)
    assert job.wait(60).ok and "results" in hosts.ad(job)["TransferNote"]
    found = "".join(path.read_text() for path in hosts.folder.glob("results*"))
    assert sorted(found.split()) == list("0123")


def test_differing_outputs_of_one_name_are_all_kept_and_reported(pool):
    pool.write("result", "an earlier run's\n")
    pool.write("job.sh", "#!/bin/sh\necho $_CONDOR_PROCNO > result; echo all > same\n")
    lines = "".join(f"{name} = {value}\n" for name, value in PARALLEL.items())
    done = pool.cli("submit", "-", "--wait", input=f"{lines}executable = job.sh\nlog = log\nqueue")
    kept = sorted(pool.folder.glob("result*"))
    assert [path.read_text() for path in kept] == ["0\n", "1\n", "2\n"]
    assert [path.name for path in pool.folder.glob("same*")] == ["same"]
    for path in kept[1:]:
        assert path.name in done.stdout + done.stderr and path.name in pool.read("log")


def test_an_output_that_one_node_wrote_is_not_missing(pool):
    script = "[ $_CONDOR_PROCNO = 1 ] && echo mine > result; exit 0"
    assert pool.shell(script, transfer_output_files="result", **PARALLEL).wait(60).ok
    assert pool.read("result") == "mine\n"
    ad = pool.finish(pool.shell(script, transfer_output_files="result, other", **PARALLEL))
    assert ad["HoldReasonCode"] == Hold.OUTPUT_TRANSFER
    assert "cannot read other: No such file" in ad["HoldReason"]


@pytest.mark.parametrize(("names", "counted"), [("state", 1), ("state, other", 0)])
def test_a_checkpoint_counts_if_some_node_wrote_each_listed_file(pool, names, counted):
    script = "[ -e .again ] && exit; [ $_CONDOR_PROCNO = 1 ] && touch state; touch .again; exit 85"
    job = pool.shell(
        script, checkpoint_exit_code=85, transfer_checkpoint_files=names, log="log", **PARALLEL
    )
    assert job.wait(60).ok and pool.ad(job)["NumCkpts"] == counted
    assert ("cannot read other" in pool.read("log")) == (not counted)
