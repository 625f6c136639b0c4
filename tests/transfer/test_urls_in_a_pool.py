"""URLs among a job's files, as a user meets them."""

import errno
import os
import signal

import pytest

from minipool.errors import MinipoolError
from minipool.protocol.codes import Hold, Status, Transferred
from minipool.protocol.transfer import StageIn, StageOut, UrlSettings
from tests.harness import is_alive, needs_root, until
from tests.transfer.rig import read_tree, write_tree
from tests.transfer.servers import PASSWORD, PLUGIN


def with_urls(job, lifetime=60, **environment):
    for site in job.sites:
        site.urls = UrlSettings(environment, None, [], 30, 0, lifetime)
    return job


def test_a_failed_download_holds_the_job_until_its_url_is_mended(pool, web):
    web.files |= {"/run": b"#!/bin/sh\ncat - a b >result", "/in": b"1", "/a": b"2"}
    write_tree(pool.folder, {"elsewhere/b": "3"})
    here = f"file://{pool.folder}/elsewhere/b"
    job = pool.submit(
        executable=f"{web.private_url}/run?key={PASSWORD}",
        input=f"{web.url}/in?key={PASSWORD}",
        transfer_input_files=f"{here}, {web.private_url}/typo",
        log="log",
    )
    ad = pool.finish(job)
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (Hold.INPUT_TRANSFER, 404)
    assert f"{web.url}/private/typo" in ad["HoldReason"] and not ad["NumJobStarts"]
    pool.cli("edit", ad["ClusterId"], f"transfer_input_files={here}, {web.private_url}/a")
    pool.client.release(job)
    assert pool.finish(job)["ExitCode"] == 0
    until(lambda: "Job terminated" in pool.read("log"))
    home = read_tree(pool.folder)
    logs = "".join(log.read_text(errors="replace") for log in (pool.home / "log").glob("*.log"))
    assert PASSWORD not in home.pop("log") + logs + pool.cli("history", ad["ClusterId"]).stdout
    assert home == {"elsewhere/b": "3", "result": "123"}


def test_a_removal_ends_a_download(pool, web):
    job = pool.shell("true", transfer_input_files=f"{web.url}/stalls/a")
    until(lambda: web.asked)
    pool.client.remove(job)
    assert pool.finish(job)["JobStatus"] == Status.REMOVED
    until(web.hung_up.is_set)


def test_a_nodes_plugin_draws_its_jobs_and_other_schemes_are_refused(start_pool, site):
    plugin = site.write("store/plugin", PLUGIN, executable=True)
    pool = start_pool("--nodes", 2, node_configs={2: f"FILETRANSFER_PLUGINS = {plugin}, /no/such"})
    site.write("store/a", "1")
    job = pool.shell(
        "cat a >b; echo $MINIPOOL_MACHINE",
        transfer_input_files="store://a",
        output_destination="store://",
        output="out",
        environment=f"STORE={plugin.parent}",
    )
    assert pool.finish(job)["JobStatus"] == Status.COMPLETED
    texts = [pool.read(name) for name in ("store/b", "b", "store/out", "out")]
    assert texts == ["1", "", "node2\n", "node2\n"]
    with pytest.raises(MinipoolError, match=r"(?s)No node has a plug-in for s3 .*/no/such"):
        pool.shell("true", transfer_output_remaps='"a = s3://b/a"')


def test_remaps_to_urls_lose_no_file(rig, web):
    remaps = f"a = {web.url}/x?k=1; b = {web.url}/x?k=1; d = {web.url}/to/"
    job = with_urls(rig.job(TransferOutput="a,b,c,d", TransferOutputRemaps=remaps))
    job.write({"a": "1", "b": "2", "c": "3", "d/e/f #?\udcff": "4"})
    second, fault = f"/x.job-{job.cluster}.0", job.stage_out().fault
    assert fault.subcode == Transferred.CONFLICT and second in fault.message
    assert web.files == {"/x": b"1", second: b"2", "/to/d/e/f%20%23%3F%FF": b"4"}
    assert read_tree(job.iwd) == {"c": "3"}


def test_a_failed_upload_is_a_hold_and_the_others_are_made(local_rig, web):
    remaps = f"a = {web.url}/507/a"
    job = with_urls(local_rig.job(OutputDestination=web.url, TransferOutputRemaps=remaps))
    job.write({"a": "1", "b": "2"})
    fault = job.stage_out().fault
    assert (fault.code, fault.subcode, web.files) == (Hold.OUTPUT_TRANSFER, 507, {"/b": b"2"})


def test_an_attempt_that_was_given_up_uploads_nothing(rig, web):
    job = with_urls(rig.job(OutputDestination=web.url))
    job.write({"a": "stale"})
    stale = job.site
    job.next_attempt()
    assert rig.do(StageOut(stale, True)).fault.subcode == errno.ESTALE and not web.files


def test_the_folders_of_a_gang_do_not_replace_each_others_uploads(local_rig, web):
    job = with_urls(local_rig.job(nodes=2, OutputDestination=web.url))
    for node in (0, 1):
        job.write({"r": str(node)}, node)
    assert job.stage_out(0).fault is None and job.stage_out(1).fault.subcode == Transferred.NOTE
    assert web.files == {"/r": b"0", f"/r.job-{job.cluster}.0-node1": b"1"}


def test_a_download_replaces_no_input_and_no_file_of_a_checkpoint(local_rig, web):
    web.files |= {"/a": b"served", "/b": b"served"}
    job = with_urls(local_rig.job({"d/a": "1"}, TransferInput=f"d/,{web.url}/a"))
    assert job.stage_in().fault.subcode == errno.EEXIST

    job = with_urls(local_rig.job(TransferInput=f"{web.url}/a,{web.url}/b"))
    job.stage_in()
    job.write({"a": "changed"})
    assert job.store().size == len("changed")
    job.next_attempt("1-1")
    assert with_urls(job).stage_in().fault is None
    assert read_tree(job.scratch) == {"a": "changed", "b": "served"}


def own_plugin_job(rig, **limits):
    ad = {"TransferInput": "plugin,store://hangs", "TransferPlugins": "store=plugin"}
    job = rig.job({"plugin": PLUGIN}, **ad)
    return with_urls(job, STORE=str(job.iwd), **limits)


def test_a_plugin_has_a_lifetime(local_rig):
    assert own_plugin_job(local_rig, lifetime=0.3).stage_in().fault.subcode == errno.ETIMEDOUT


def test_a_plugin_does_not_outlive_its_mover(local_rig):
    job = own_plugin_job(local_rig)
    local_rig.send(StageIn(job.site, None, None))
    until((job.iwd / "hangs").is_symlink)
    os.kill(local_rig.home.pid_of("mover-node1"), signal.SIGKILL)
    local_rig.restart_mover()
    until(lambda: not is_alive(int(os.readlink(job.iwd / "hangs"))))


@needs_root
def test_file_urls_have_only_the_jobs_rights(local_rig, web):
    closed = local_rig.job({"private": "x"}).iwd
    (closed / "private").chmod(0o660)
    job = local_rig.job(owner="daemon", TransferInput=f"file://{closed}/private")
    assert with_urls(job).stage_in().fault.subcode == errno.EACCES

    web.files["/a"] = b"1"
    ad = {"TransferInput": f"{web.url}/a", "OutputDestination": f"file://{closed}"}
    job = with_urls(local_rig.job(owner="daemon", **ad))
    assert job.stage_in().fault is None and (job.scratch / "a").owner() == "daemon"
    job.write({"private": "mine"})
    assert job.stage_out().fault.subcode == errno.EACCES
    assert read_tree(closed) == {"private": "x"}
