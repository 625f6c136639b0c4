"""Dumping an unmodified program on one node and restoring it on another."""

import os
import shutil
import signal
import subprocess

import pytest

from minipool.protocol import starter as wire
from tests.harness import CRIU, needs_criu, needs_root, until
from tests.starter.driver import setup
from tests.starter.fixtures import NOBODY

# Counts on stdout and into a file in its scratch directory, until a file named "stop" appears.
COUNTER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    char path[4096];
    snprintf(path, sizeof path, "%s/log", getenv("_CONDOR_SCRATCH_DIR"));
    FILE *inside = fopen(path, "w"), *outside = fopen(argv[2], "w");
    for (int i = 0; i < 6000 && access(argv[1], F_OK); i++) {
        fprintf(inside, "%d\n", i), fprintf(outside, "%d\n", i), printf("%d\n", i);
        fflush(NULL);
        usleep(10000);
    }
    return 7;
}
"""


def build_counter(folder):
    subprocess.run(["cc", "-x", "c", "-", "-o", folder / "counter"], input=COUNTER.encode())
    return [folder / "counter", folder / "stop", folder / "record"]


def counts_up(text):
    return text.split() == [str(number) for number in range(len(text.split()))]


def test_the_probe_names_a_missing_criu(driver):
    driver.send(wire.ProbeCriu("/no/such/criu"))
    assert "there is no program /no/such/criu" in driver.expect(wire.CriuProbed).problem


def test_the_probe_is_not_fooled_by_a_program_that_only_exits(driver):
    driver.send(wire.ProbeCriu("true"))
    assert driver.expect(wire.CriuProbed).problem


@needs_criu
def test_the_probe_passes(driver):
    driver.send(wire.ProbeCriu(CRIU))
    assert driver.expect(wire.CriuProbed).problem is None


@needs_criu
@pytest.mark.parametrize("account", [None, pytest.param(NOBODY, marks=needs_root)])
def test_a_program_goes_on_from_its_image_on_another_node(open_driver, account):
    driver, criu = open_driver, CRIU
    if account:
        criu = f"{shutil.copytree(os.path.dirname(CRIU), driver.work / 'criu', True)}/criu"
    command = build_counter(driver.work)

    def spawn(run, restore_from=None):
        scratch = {"_CONDOR_SCRATCH_DIR": driver.paths(run).scratch}
        kind = wire.UnderCriu(criu, restore_from)
        driver.send(wire.Spawn(run, driver.program(command, scratch, kind=kind)))

    first = driver.new_run()
    second = first._replace(attempt=2, node=1)
    for run in (first, second):
        driver.send(wire.Prepare(run, setup(account=account, memory_limit_kb=200 << 10)))
        driver.expect(wire.Prepared, run)
    spawn(first)
    driver.lines(5)
    image = f"{driver.paths(first).directory}/image"
    driver.send(wire.Dump(first, image, stop=False))
    assert driver.expect(wire.Dumped, first).error is None
    driver.lines(len(driver.lines(1)) + 5)
    driver.send(wire.Kill(first))
    driver.expect(wire.Ended, first)
    before = driver.lines(1)

    moved = shutil.move(image, driver.paths(second).directory)
    spawn(second, restore_from=moved)
    driver.expect(wire.Spawned, second)
    after = driver.lines(len(before) + 20)[len(before) :]
    assert 5 <= int(after[0]) <= int(before[-1])
    driver.send(wire.Dump(second, moved, stop=False))
    assert driver.expect(wire.Dumped, second).error is None
    (driver.work / "stop").touch()
    assert driver.expect(wire.Ended, second).exit.code == 7
    with open(f"{driver.paths(second).scratch}/log") as log:
        assert counts_up(driver.text("record")) and log.read() == driver.text("record")


@needs_criu
def test_a_dumpable_program_is_signalled_and_its_faults_are_reported(driver):
    run = driver.spawn(["/bin/sleep", 60], kind=wire.UnderCriu(CRIU))
    driver.expect(wire.Spawned, run)
    driver.send(wire.Signal(run, signal.SIGTERM))
    assert driver.expect(wire.Ended, run).exit.signal == signal.SIGTERM
    assert "No such file" in driver.run(["/no/such"], kind=wire.UnderCriu(CRIU)).fault.message
    ended = driver.run(["/bin/true"], kind=wire.UnderCriu(CRIU, str(driver.work)))
    assert ended.exit is None and "the image cannot be used" in ended.bad_image


@needs_criu
def test_a_failed_dump_leaves_the_program_running(driver):
    run = driver.spawn(
        "(sleep 60 &); while :; do echo; sleep 0.01; done", kind=wire.UnderCriu(CRIU)
    )
    driver.lines(1)
    driver.send(wire.Dump(run, f"{driver.paths(run).directory}/image", stop=True))
    assert "detached" in driver.expect(wire.Dumped, run).error
    driver.lines(len(driver.lines(1)) + 3)


@needs_criu
@pytest.mark.parametrize("transfer", ["NO", "YES"])
def test_a_vacated_c_loop_counts_on_from_where_it_stopped(start_pool, transfer):
    pool = start_pool("--nodes", 2, "--cpus", 1, config=f"CRIU = {CRIU}")
    counter, *arguments = build_counter(pool.folder)
    job = pool.submit(
        universe="standard",
        executable=str(counter),
        arguments=list(map(str, arguments)),
        output="out",
        should_transfer_files=transfer,
    )
    until(lambda: pool.read("record").count("\n") > 5)
    machine = pool.ad(job)["RemoteHost"].partition("@")[2]
    pool.cli("drain", machine)
    pool.until_started(job, 2)
    seen = len(pool.read("record"))
    until(lambda: len(pool.read("record")) > seen + 20)
    (pool.folder / "stop").touch()
    pool.client.wait(job, timeout=30)
    ad = pool.ad(job)
    assert (ad["ExitCode"], ad["NumCkpts"]) == (7, 1) and machine not in ad["LastRemoteHost"]
    assert counts_up(pool.read("record")) and pool.read("out") == pool.read("record")
