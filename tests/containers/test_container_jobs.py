"""Real jobs under Apptainer. `make test-containers` has the slower checks."""

import os
import shlex

from minipool.protocol.codes import Status
from tests.containers.images import APPTAINER, make_file
from tests.harness import until


def ending(site, job):
    ad = site.finish(job)
    return ad.get("HoldReason", ad.get("ExitCode"))


def test_a_job_runs_in_a_folder_or_a_file_in_place_or_in_a_sandbox(start_node, image):
    site = start_node()
    make_file(image, site.folder / "a b.sif")
    site.write("job.sh", '#!/bin/sh\nwhere $(id -u) "$PWD" "$(cat)" >$1\nexit 3', executable=True)
    site.write("in", "text")
    common = {"executable": "job.sh", "input": "in"}
    sandbox = {"should_transfer_files": "YES", "container_target_dir": "/srv"}
    jobs = [
        site.submit(**common, arguments="folder", container_image=str(image)),
        site.submit(**common, arguments="file", container_image="a b.sif"),
        site.submit(**common, arguments="sent", container_image="a b.sif", **sandbox),
    ]
    assert [ending(site, job) for job in jobs] == [3, 3, 3]
    assert site.read("folder") == site.read("file") == f"inside {os.getuid()} {site.folder} text\n"
    assert site.read("sent") == f"inside {os.getuid()} /srv text\n"
    piped = site.cli("run", "--set", f"container_image={image}", "--", "where", "$x")
    assert piped.stdout == "inside $x\n"
    site.write("text.sif", "Bootstrap: scratch")
    assert "image format" in ending(site, site.submit(container_image="text.sif", shell="true"))
    missing = site.finish(site.submit(executable="/bin/ls", container_image=str(image)))
    assert "Cannot execute /bin/ls in the container: No such file" in missing["HoldReason"]


def test_an_image_is_pulled_once_and_a_failed_pull_holds_the_job(start_node, registry):
    site = start_node()
    name = registry.add("app", Env=["A=image", "B=image"], Entrypoint=["where"], Cmd=["alone"])
    script = {"executable": "/bin/sh", "arguments": ["-c", "echo $A $B"], "environment": "B=job"}
    jobs = [
        site.submit(universe="docker", docker_image=name, output="default"),
        site.submit(docker_image=name, executable="/bin/x", arguments=["$A b"], output="entry"),
        site.submit(docker_image=name, **script, docker_override_entrypoint=True, output="own"),
        site.submit(container_image=f"docker://{name}", **script, output="container"),
    ]
    assert [ending(site, job) for job in jobs] == [0] * 4
    assert site.read("default") == "inside alone\n" and site.read("entry") == "inside /bin/x $A b\n"
    assert site.read("own") == site.read("container") == "image job\n"
    assert registry.pulls == ["app"]
    held = site.finish(site.submit(docker_image=f"{registry.address}/missing"))
    assert held["JobStatus"] == Status.HELD and "manifest unknown" in held["HoldReason"]


def test_an_image_at_a_url_is_downloaded(start_node, image, tmp_path):
    site = start_node()
    url = make_file(image, tmp_path / "app.sif").as_uri()
    job = site.submit(container_image=url, executable="/bin/where", output="out")
    assert ending(site, job) == 0 and site.read("out") == "inside\n"
    assert not (site.folder / "app.sif").exists()


def test_exec_enters_it_and_a_vacated_job_saves_and_resumes(start_node, image):
    site = start_node()
    script = """
        if [ -e saved ]; then where $(cat saved); exit; fi
        trap 'echo resumed >saved; exit 85' TERM
        echo ready
        while :; do sleep 0.05; done
    """
    saving = {"checkpoint_exit_code": 85, "should_transfer_files": "YES", "stream_output": True}
    site.write("job.sh", f"#!/bin/sh\n{script}", executable=True)
    job = site.submit(executable="job.sh", container_image=str(image), output="out", **saving)
    until(lambda: site.read("out") == "ready\n")
    assert site.cli("exec", job.cluster, "--", "where", "too").stdout == "inside too\n"
    site.client.vacate(job)
    assert site.finish(job)["ExitCode"] == 0 and site.read("out") == "ready\ninside resumed\n"


def test_why_tells_a_running_probe_from_a_failed_one(start_pool, site, image):
    go = shlex.quote(str(site.folder / "go"))
    slow = f"#!/bin/sh\nuntil [ -e {go} ]; do sleep 0.05; done\necho no namespaces; exit 1"
    start_pool(config=f"SINGULARITY = {site.write('slow', slow, executable=True)}")
    site.write("job.sub", f"container_image = {image}\nexecutable = /bin/where\nqueue")
    assert site.cli("submit", "job.sub").stderr == ""
    assert "still looking for Apptainer" in site.cli("why", "1.0").stdout
    site.write("go", "")
    until(lambda: site.client.status("ContainerProblem =!= undefined"))
    said = " ".join(site.cli("why", "1.0").stdout.split())
    assert "needs Apptainer" in said and "no namespaces" in said and "conda-forge" in said
    site.write("slow", f'#!/bin/sh\nexec {shlex.quote(str(APPTAINER))} "$@"', executable=True)
    site.cli("reconfig")
    assert site.finish("1.0")["ExitCode"] == 0
    assert site.client.status("HasSIF && HasDocker && HasSingularity")[0]["SingularityVersion"]
