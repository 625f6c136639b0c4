"""The slower checks of containers, which `make test-containers` runs."""

import os
import shutil
import subprocess

import psutil
import pytest

from minipool.protocol.codes import Status
from tests.cluster.hosts import provision_pool
from tests.containers.images import APPTAINER, make_file, require_apptainer
from tests.gpus.nvidia_smi import uuid
from tests.harness import CACHE, EXAMPLES, until
from tests.mpi.spawners import C_SOURCE

IMAGES = CACHE / "images"
PI = "pi is approximately 3.14159265"
ALICE, BOB = {"user": "alice"}, {"user": "bob"}
# Each rank passes 8 MB to the next, which is enough for MPI to try reading a peer's memory.
RING = r"""
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
    enum { N = 1 << 21 };
    static int out[N], in[N];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    out[N - 1] = rank;
    MPI_Sendrecv(out, N, MPI_INT, (rank + 1) % size, 0, in, N, MPI_INT, (rank + size - 1) % size,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    printf("%d%s\n", in[N - 1], access("/usr/local/bin/apptainer", F_OK) ? "" : " outside");
    MPI_Finalize();
}
"""


def debian(suite):
    if not (IMAGES / suite).exists():
        pytest.skip("needs the images of tests/containers/get_images.sh")
    return IMAGES / suite


def compiled(mpi, source, path):
    if not shutil.which(f"mpicc.{mpi}"):
        pytest.skip("needs the MPIs of tests/mpi/get_mpis.sh")
    subprocess.run([f"mpicc.{mpi}", "-xc", "-o", path, "-"], input=source, text=True, check=True)
    return path


def descendants(site):
    return [p.name() for p in psutil.Process(site.pid("starter-node1")).children(recursive=True)]


def test_the_cache_is_bounded_and_a_pull_can_be_cut_short(start_node, registry):
    site = start_node("DOCKER_IMAGE_CACHE_SIZE = 2")
    names = {name: registry.add(f"{name}/app", Cmd=["where"]) for name in "abc"}
    for name in "abacab":
        assert site.finish(site.submit(docker_image=names[name]))["ExitCode"] == 0
    site.finish(site.submit(docker_image=names["b"], docker_pull_policy="always"))
    assert registry.pulls == list("abcbb")
    assert len(list(site.home.glob("nodes/node1/images/*.*"))) == 2
    registry.is_open.clear()
    first = site.submit(docker_image=names["c"])
    until(lambda: len(registry.pulls) == 6)
    second = site.submit(docker_image=names["c"])
    site.until_status(second, Status.RUNNING)
    site.client.remove(first)
    until(lambda: len(registry.pulls) == 7)  # the job that waited has taken over
    registry.is_open.set()
    assert site.finish(second)["ExitCode"] == 0 and site.ad(first)["NumJobStarts"] == 0
    until(lambda: set(descendants(site)) <= {"minipool-shephe", "minipool-shepherd"})


def test_limits_hold_inside(start_node, image):
    site = start_node()
    inside = {"container_image": str(image)}
    greedy = site.shell("dd if=/dev/zero bs=400M count=1 | sleep 100", request_memory=128, **inside)
    slow = site.shell("sleep 100", allowed_execute_duration=1, **inside)
    assert site.finish(greedy)["HoldReasonCode"] == 34
    assert site.finish(slow)["JobStatus"] == Status.HELD
    bound = site.shell("cat /proc/self/status", cpu_bind="cores", output="out", **inside)
    site.finish(bound)
    status = dict(line.split(":\t") for line in site.read("out").splitlines())
    assert status["Cpus_allowed_list"].isdecimal() and status["NoNewPrivs"] == "1"
    killed = site.finish(site.shell("kill -USR1 $$", **inside))
    assert killed["ExitBySignal"] and killed["ExitSignal"] == 10


def test_a_job_has_its_own_gpus_whatever_the_image_says(driver, start_node, registry):
    driver.has("T4", "T4")
    site = start_node()
    name = registry.add("cuda", Env=["CUDA_VISIBLE_DEVICES=0,1"])
    script = 'echo "[$CUDA_VISIBLE_DEVICES]"; command -v nvidia-smi'
    site.finish(site.shell(script, docker_image=name, request_gpus=1, output="with"))
    site.finish(site.shell(script, docker_image=name, output="without"))
    assert site.read("with") == f"[{uuid(0)}]\n/usr/bin/nvidia-smi\n"
    assert site.read("without") == "[]\n"


def test_no_network_means_loopback_alone(start_node, image):
    site = start_node()
    isolated = {"container_image": str(image), "docker_network_type": "none", "output": "out"}
    site.finish(site.shell("cat /proc/net/dev", **isolated))
    assert [line.split()[0] for line in site.read("out").splitlines()[2:]] == ["lo:"]


def test_a_python_that_saves_by_signal_is_suspended_and_shows_its_stack(start_node):
    site = start_node()
    script = """
        import os, signal, sys, time
        def save(*_):
            open("saved", "w").close()
            sys.exit(85)
        def waiting():
            print("ready", flush=True)
            time.sleep(100)
        signal.signal(signal.SIGUSR1, save)
        os.path.exists("saved") or waiting()
    """
    site.write("job.py", script)
    job = site.submit(
        container_image=str(debian("trixie")),
        executable="python3",
        arguments="job.py",
        output="out",
        checkpoint_exit_code=85,
        **{"+WantCheckpointSignal": "True", "+CheckpointSig": '"SIGUSR1"'},
    )
    until(lambda: site.read("out"))
    assert "waiting" in site.cli("why", job.cluster, "--stacks").stdout
    site.cli("suspend", job.cluster)
    site.until_status(job, Status.SUSPENDED)
    site.cli("continue", job.cluster)
    site.until_status(job, Status.RUNNING)
    site.client.checkpoint(job)
    assert site.finish(job)["ExitCode"] == 0


@pytest.fixture(scope="module")
def hosts(shared_lab, tmp_path_factory):
    """Root's pool on a head and two workers, where Bob has no account. The images are in /srv."""
    require_apptainer()
    debian("bookworm")
    head, *_ = hosts = provision_pool(shared_lab, ["one", "two"])
    for host in hosts:
        host.add_account("alice")
        for folder in (APPTAINER.parents[1], IMAGES):
            host.sh(f"mkdir /srv/{folder.name}; mount --bind {folder} /srv/{folder.name}")
        host.sh("ln -s /srv/apptainer/bin/apptainer /usr/local/bin; minipool reconfig")
    head.add_account("bob")
    if head.cli("--version", check=False, **ALICE).returncode:
        pytest.skip("other accounts cannot read this Python, environment or source tree")
    for user in ("alice", "bob"):
        head.cli("user", "add", user)
    until(lambda: len(head.json("status", "--constraint", "HasContainer")) == 2)
    return hosts


def result(head, text, **who):
    job = head.submit(f"output = out.$(Node)\nerror = err.$(Node)\n{text}\nqueue", **who)
    done = head.cli("wait", job, "--timeout", 90, check=False, **who)
    out, errors = (head.sh(f"cat {name}.*; rm {name}.*", **who) for name in ("out", "err"))
    assert done.returncode == 0, f"{done.stdout}{done.stderr}{errors}"
    return out


def gang(suite, program, ranks=4, universe="mpi"):
    return f"""
        universe = {universe}
        container_image = /srv/images/{suite}
        executable = {program}
        machine_count = {ranks}
    """


def install(head, mpi, source, name):
    compiled(mpi, source, head.path(f"/srv/home/alice/{name}"))


@pytest.mark.parametrize("user", ["alice", "bob"])
def test_a_file_is_sent_to_a_joined_node_and_runs_with_its_owners_rights(hosts, image, user):
    head, who = hosts[0], {"user": user}
    shutil.copy(
        make_file(image, image.parent / f"{user}.sif"), head.path(f"/srv/home/{user}/a.sif")
    )
    for worker in hosts[1:]:
        worker.sh("echo secret >/srv/secret; chmod 600 /srv/secret")
    head.write("job.sh", "#!/bin/sh\nwhere $(id -u); cat /srv/secret || echo refused", **who)
    text = "container_image = a.sif\nexecutable = job.sh\nenvironment = APPTAINER_BIND=/srv/secret"
    text += '\nrequirements = Machine == "one"\noutput = out.0\nerror = err.0'
    for _ in range(2):
        word, uid, refused = result(head, text, **who).split()
        assert (word, refused) == ("inside", "refused") and uid != "0"
    folders = [path.stat() for path in hosts[1].path("/srv/pool/nodes/one/images").glob("*.*")]
    assert [folder.st_mode & 0o777 for folder in folders if folder.st_uid == int(uid)] == [0o700]
    head.sh("mkdir -p project", **who)
    run = ("run", "--set", f"container_image=/srv/home/{user}/a.sif", "--", "where")
    assert head.cli(*run, cwd=f"/srv/home/{user}/project", **who).stdout == "inside\n"


# Debian 12's MPICH is unreliable between hosts.
@pytest.mark.parametrize(
    ("suite", "mpi"), [("bookworm", "openmpi"), ("trixie", "openmpi"), ("trixie", "mpich")]
)
def test_four_ranks_run_across_hosts(hosts, suite, mpi):
    head = hosts[0]
    install(head, mpi, (EXAMPLES / "cpi" / "cpi.c").read_text(), "cpi")
    *ranks, pi = result(head, gang(suite, "cpi"), **ALICE).splitlines()
    assert pi.startswith(PI) and sorted(line[-3:] for line in ranks) == ["one"] * 2 + ["two"] * 2
    install(head, mpi, RING, "ring")
    assert sorted(result(head, gang(suite, "ring"), **ALICE).splitlines()) == list("0123")
    hybrid = gang(suite, "ring", ranks=2) + "request_cpus = 2"
    assert sorted(result(head, hybrid, **ALICE).splitlines()) == list("01")


def test_mpi4py_comes_from_the_image(hosts):
    hosts[0].write("cpi.py", (EXAMPLES / "cpi" / "cpi.py").read_text(), **ALICE)
    assert PI in result(hosts[0], gang("trixie", "cpi.py"), **ALICE)


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_the_parallel_universes_script_launches_inside(hosts, mpi):
    install(hosts[0], mpi, RING, "ring")
    text = gang("trixie", "openmpiscript", universe="parallel")
    text += "arguments = ring\ntransfer_input_files = ring"
    assert sorted(result(hosts[0], text, **ALICE).splitlines()) == list("0123")


def test_ranks_spawn_inside(start_node):
    site = start_node(nodes=2, cpus=4)
    compiled("openmpi", C_SOURCE, site.folder / "spawner")
    image = f"container_image={debian('bookworm')}"
    done = site.cli("run", "--set", image, "-n", 1, "--cpus", 4, "--", "./spawner")
    assert len(done.stdout.splitlines()) == 3 and os.fspath(site.folder) in done.stdout
