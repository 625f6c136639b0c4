"""File transfer as a user meets it: submit commands in, files out."""

import errno
import os
import signal

import pytest

from minipool.languages.submit.description import from_mapping
from minipool.protocol.codes import Hold
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Home, login_name
from minipool.transfer import remote
from tests.harness import is_alive, until
from tests.transfer.rig import drafts_in, read_tree, write_tree

SANDBOX = {"should_transfer_files": "YES"}


def gate(site, name="go"):
    """A line of sh that waits until the test makes a file."""
    return f"until [ -e {site.folder / name} ]; do sleep 0.02; done"


def test_inputs_go_out_and_new_files_come_home(pool):
    inputs = {"in": "stdin\n", "data/a": "a\n", "flat/b": "b\n"}
    write_tree(pool.folder, inputs)
    script = "#!/bin/sh\ncat - data/a b\npwd >&2\necho r >result\nmkdir sub; touch sub/x\n"
    pool.write("run.sh", script)
    job = pool.submit("""
        executable = run.sh
        input = in
        output = out
        error = err
        should_transfer_files = YES
        transfer_input_files = data, flat/
        queue
    """)
    ad = pool.finish(job)
    assert (ad["ExitCode"], ad["BytesRecvd"]) == (0, len(script) + 10)
    home = {name: text for name, text in read_tree(pool.folder).items() if ".sub" not in name}
    assert home.pop("err").startswith(str(pool.home))
    assert home == {**inputs, "run.sh": script, "out": "stdin\na\nb\n", "result": "r\n"}


def test_listed_outputs_folders_and_remaps(pool):
    write_tree(pool.folder, {"p/q/in": "1"})
    job = pool.shell(
        "mkdir -p d/e; cp p/q/in d/e/f; echo 2 >g; echo 3 >unlisted",
        transfer_input_files="p/q/in",
        preserve_relative_paths=True,
        transfer_output_files="d/e, g",
        transfer_output_remaps='"g = results/g.$(Process)"',
    )
    pool.finish(job)
    assert read_tree(pool.folder) == {"p/q/in": "1", "d/e/f": "1", "results/g.0": "2\n"}


@pytest.mark.parametrize("streamed", [False, True])
def test_output_can_be_read_while_the_job_runs(pool, streamed):
    job = pool.shell(
        f"echo 1; {gate(pool)}; echo 2", output="out", stream_output=streamed, **SANDBOX
    )
    until(lambda: pool.client.output(job) == b"1\n")
    until(lambda: pool.read("out") == ("1\n" if streamed else ""))
    pool.write("go", "")
    pool.finish(job)
    assert pool.read("out") == "1\n2\n"


@pytest.mark.parametrize(
    ("when", "code", "arrives"),
    [("ON_EXIT", 1, True), ("ON_SUCCESS", 1, False), ("ON_SUCCESS", 0, True)],
)
def test_when_to_transfer_output(pool, when, code, arrives):
    script = f"touch result; echo why >&2; exit {code}"
    ad = pool.finish(pool.shell(script, error="err", when_to_transfer_output=when, **SANDBOX))
    assert (ad["ExitCode"], pool.read("err")) == (code, "why\n")
    assert (pool.folder / "result").exists() == arrives


@pytest.mark.parametrize(("when", "seen"), [("ON_EXIT", "x\n"), ("ON_EXIT_OR_EVICT", "x\nx\n")])
def test_a_sandbox_is_fresh_unless_it_is_saved_at_eviction(pool, when, seen):
    script = f"echo x >>tally; echo started; {gate(pool)}"
    job = pool.shell(script, output="out", when_to_transfer_output=when, **SANDBOX)
    until(lambda: pool.client.output(job))
    pool.client.vacate(job)
    pool.until_started(job, 2)
    pool.write("go", "")
    pool.finish(job)
    assert pool.read("tally") == seen
    assert pool.read("out") == seen.replace("x", "started")


def test_a_missing_input_holds_the_job_until_it_is_there(pool):
    job = pool.shell("cp late copy", transfer_input_files="late", skip_filechecks=True)
    ad = pool.finish(job)
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (Hold.INPUT_TRANSFER, errno.ENOENT)
    assert f"{pool.folder}/late: No such file" in ad["HoldReason"]
    pool.write("late", "here")
    pool.client.release(job)
    pool.finish(job)
    assert pool.read("copy") == "here"


def test_a_missing_output_never_hides_the_jobs_own_failure(pool):
    script = "echo broke >&2; echo 1 >partial; exit 7"
    ad = pool.finish(pool.shell(script, error="err", transfer_output_files="result, partial"))
    assert read_tree(pool.folder) == {"err": "broke\n", "partial": "1\n"}
    assert ad["ExitCode"] == 7


def test_a_missing_output_holds_a_job_that_succeeded(pool):
    ad = pool.finish(pool.shell("true", transfer_output_files="result"))
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (Hold.OUTPUT_TRANSFER, errno.ENOENT)
    assert "cannot read result" in ad["HoldReason"]


def test_a_gang_shares_one_output_file(pool):
    pool.write("out", "an earlier run's\n")
    job = pool.shell(
        "echo $_CONDOR_PROCNO",
        universe="parallel",
        machine_count=4,
        output="out",
        **SANDBOX,
        **{"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'},
    )
    pool.finish(job)
    assert sorted(pool.read("out").split()) == ["0", "1", "2", "3"]
    until(lambda: not (pool.home / "spool" / str(pool.ad(job)["ClusterId"])).exists())


def counting(site, at_three, **commands):
    """A job that prints 1 to 4, checkpoints after each, and runs `at_three` before its third."""
    script = f"""n=$(($(cat n 2>/dev/null || echo 0) + 1)); echo $n; echo $n >n
        [ $n = 3 ] && {{ {at_three}; }}; [ $n = 4 ] || exit 85"""
    path = site.write("count.sh", f"#!/bin/sh\n{script}\n")
    return site.submit(
        executable=str(path), output="out", checkpoint_exit_code=85, **SANDBOX, **commands
    )


def test_output_is_neither_doubled_nor_lost_across_a_restart(pool):
    job = counting(pool, gate(pool))
    until(lambda: pool.client.output(job) == b"1\n2\n3\n")
    pool.client.hold(job)
    until(lambda: pool.read("out") == "1\n2\n3\n")
    pool.write("go", "")
    pool.client.release(job)
    pool.finish(job)
    assert pool.read("out") == "1\n2\n3\n4\n"


def test_a_corrupt_checkpoint_falls_back_to_the_one_before(pool):
    job = counting(pool, gate(pool))
    until(lambda: pool.client.output(job) == b"1\n2\n3\n")
    pool.client.hold(job)
    [latest] = pool.home.glob(f"spool/{pool.ad(job)['ClusterId']}/0/checkpoints/1-2/0/files/n")
    latest.write_text("9\n")
    pool.write("go", "")
    pool.client.release(job)
    pool.finish(job)
    assert pool.read("out") == "1\n2\n3\n4\n"
    assert not latest.exists()


@pytest.mark.parametrize("victim", ["mover-node1", "startd-node1"])
def test_a_crash_during_an_upload_loses_nothing(start_pool, victim):
    site = start_pool("--nodes", 1)
    link = site.folder / "sandbox"
    job = counting(site, f"ln -s $PWD {link}; truncate -s 8G big")
    until(lambda: link.is_symlink() and (link / "big").exists() and drafts_in(site.home / "spool"))
    mover = site.pid("mover-node1")
    (link / "big").unlink()
    os.kill(site.pid(victim), signal.SIGKILL)
    until(lambda: not is_alive(mover))
    assert site.finish(job)["ExitCode"] == 0
    assert site.read("out") == "1\n2\n3\n4\n"
    assert drafts_in(site.home) == []


def test_a_full_spool_is_logged_and_the_job_goes_on(site, small_disk, start_pool):
    small_disk(site.home / "spool")
    start_pool("--nodes", 1)
    job = counting(site, "head -c 2M /dev/zero > big", log="log")
    assert (site.finish(job)["ExitCode"], site.ad(job)["NumCkpts"]) == (0, 2)
    assert "No space left" in site.read("log")
    assert site.read("out") == "1\n2\n3\n4\n"


def test_a_full_sandbox_holds_the_job_with_the_reason(site, small_disk, start_pool):
    small_disk(site.home / "nodes/node1/execute")
    start_pool("--nodes", 1)
    write_tree(site.folder, {"big": bytes(2_000_000), "small": "1"})
    ad = site.finish(site.shell("true", transfer_input_files="big"))
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (Hold.INPUT_TRANSFER, errno.ENOSPC)
    assert site.finish(site.shell("cat small", transfer_input_files="small"))["ExitCode"] == 0


def test_a_submit_from_another_host(pool):
    home = Home(pool.home)
    access = home.contact(), KeyPair.load(home.user_key_file(login_name()))
    write_tree(pool.folder, {"data/in": "1\n"})
    script = pool.write("run.sh", "#!/bin/sh\ncat data/in; echo $1 >result\n", True)
    commands = {
        "executable": "run.sh",
        "arguments": "$(Process)",
        "output": "out.$(Process)",
        "log": "log",
        "transfer_input_files": "data",
        "transfer_output_remaps": '"result = results/$(Process)"',
    }

    def build(number):
        cluster = from_mapping(commands, 2, None).build(number, cwd=str(pool.folder), environ={})
        spooled = remote.spool_inputs(*access, cluster)
        script.unlink()
        (pool.folder / "data/in").unlink()
        return spooled

    jobs = pool.client.submit_cluster(build)
    assert pool.client.wait(jobs, timeout=60).succeeded == 2
    assert read_tree(pool.folder) == {"data/": ""}
    for ad in pool.client.ads(jobs):
        remote.fetch_outputs(*access, ad)
    fetched = read_tree(pool.folder)
    assert fetched.pop("log").count("Job terminated") == 2
    outputs = {"out.0": "1\n", "out.1": "1\n", "results/0": "0\n", "results/1": "1\n"}
    assert fetched == {"data/": "", **outputs}
