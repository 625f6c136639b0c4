"""Real pools on a stand-in for nvidia-smi."""

import os
import signal

from minipool.system.files import locked
from tests.gpus.nvidia_smi import NO_DRIVER, card, uuid
from tests.harness import is_alive, until
from tests.web.dashboard import serving

A, B, C, D = map(uuid, range(4))
SHOWS = 'echo "[$CUDA_VISIBLE_DEVICES]"'
HOLDS = f"{SHOWS}; until [ -e go ]; do sleep 0.05; done"


def until_probed(site):
    until(lambda: not site.client.status("Probing =!= undefined"))


def notes(site):
    return [each["message"] for each in site.json("doctor")["findings"] if "GPU" in each["message"]]


def test_one_card_serves_two_nodes_one_job_at_a_time(start_pool, site, driver):
    driver.has(card(0, "H200", **{"utilization.gpu": 75, "memory.used": 2048}))
    site.write("job.sh", f"#!/bin/sh\n{HOLDS}\n", executable=True)
    text = """
        executable = job.sh
        output = out.$(Process)
        request_gpus = 1
        gpus_minimum_memory = 40GB
        gpus_minimum_runtime = 12.4
        requirements = CUDADriverVersion >= 11.1 && CUDACapability >= 8
        queue 2
    """
    (site.home / "run").mkdir(parents=True)
    with locked(site.home / "run" / "gpus"):  # the nodes wait their turn to ask the driver
        start_pool("--nodes", 2, "--cpus", 2)
        assert site.cli("submit", site.write("gpu.sub", text)).stderr == ""
        assert "still looking for GPUs" in site.cli("why", "1.0").stdout
        plain = site.shell(SHOWS, output="plain")
        assert plain.wait(30).ok and site.read("plain") == "[]\n"

    assert until(lambda: site.read("out.0")) == f"[{A}]\n"
    until_probed(site)
    assert "request_gpus = 1" in site.cli("why", site.ad(plain)["ClusterId"]).stdout
    until(lambda: "1 of 1 GPUs claimed" in site.cli("status").stdout)
    assert "1 (H200)" in site.cli("status").stdout
    with serving(site, "--port", 0) as web:
        assert "1 of 1 NVIDIA H200" in web.get("/machines").text
    until(lambda: site.client.status("GPUsUsage == 0.75"))

    startd = site.pid("startd-node1")
    os.kill(startd, signal.SIGKILL)
    until(lambda: site.pid("startd-node1") not in (None, startd))
    until(lambda: "most that one of them has free is 0" in site.cli("why", "1.1").stdout)
    site.write("go", "")
    assert site.client.wait(1, timeout=60).ok and site.read("out.1") == f"[{A}]\n"
    ad = site.ad("1.0")
    assert (ad["NumJobStarts"], ad["AssignedGPUs"]) == (1, A)
    assert (ad["GPUsUsage"], ad["GPUsMemoryUsage"]) == (0.75, 2048)


def test_a_gang_gets_the_model_it_requires_among_the_visible(start_pool, site, driver):
    driver.has("T4", "A100", "H200", "A100", "A100")
    site.env["CUDA_VISIBLE_DEVICES"] = f"0,1,2,{D[:12]}"
    start_pool("--nodes", 2, "--cpus", 2)
    wants = {"request_gpus": 1, "gpus_minimum_capability": 8, "gpus_maximum_capability": 8.9}
    gang = site.shell(HOLDS, universe="parallel", machine_count=2, output="out.$(Node)", **wants)
    assert {until(lambda n=n: site.read(f"out.{n}")) for n in (0, 1)} == {f"[{B}]\n", f"[{D}]\n"}
    large = {"request_gpus": 1, "require_gpus": "GlobalMemoryMb >= Needs", "+Needs": "40000"}
    assert site.shell(SHOWS, output="one", **large).wait(30).ok
    assert site.read("one") == f"[{C}]\n"
    site.write("go", "")
    assert gang.wait(30).ok


def test_a_failing_driver_is_named_and_a_hanging_one_left_behind_by_nobody(site, driver):
    driver.has(fail=NO_DRIVER)
    site.cli("up")
    until_probed(site)
    job = site.shell(SHOWS, request_gpus=1)
    why = site.cli("why", "1").stdout
    assert "couldn't communicate with the NVIDIA driver" in why and "Removing" not in why
    assert notes(site) == [f"No GPUs are offered: nvidia-smi failed: {NO_DRIVER}"]
    driver.has("T4")
    site.cli("reconfig")
    assert job.wait(30).ok

    site.cli("down")
    driver.has("T4", hang=True)
    before = driver.callers()
    site.cli("up")
    until(lambda: driver.callers() != before)
    site.cli("down")
    until(lambda: not is_alive(driver.callers()[-1]))
