"""Nodes grown from a real Slurm, whose daemons all live on one test host."""

import shutil

import pytest

from tests.harness import EXAMPLES, until

SLURM_CONF = """
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/srv/slurm/munge.socket
StateSaveLocation=/srv/slurm
SlurmdSpoolDir=/srv/slurm/%n
SlurmctldPidFile=/srv/slurm/slurmctld.pid
SlurmdPidFile=/srv/slurm/%n.pid
SlurmctldLogFile=/srv/slurm/slurmctld.log
SlurmdLogFile=/srv/slurm/%n.log
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=300
SlurmdParameters=config_overrides
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=n[1-2] NodeHostname=login NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=2 RealMemory=2000
PartitionName=p Nodes=ALL Default=YES State=UP
"""
START_SLURM = """
mkdir -p /srv/slurm/n1 /srv/slurm/n2; cd /srv/slurm
head -c 128 /dev/urandom > munge.key; chmod 600 munge.key
munged --force --key-file=munge.key --socket=$PWD/munge.socket --pid-file=$PWD/munge.pid \
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed
slurmctld -c; slurmd -N n1; slurmd -N n2
"""


@pytest.fixture(scope="module")
def login(shared_lab):
    for tool in ("munged", "slurmctld", "slurmd", "sbatch"):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed: run tests/cluster/get_tools.sh")
    host = shared_lab.add("login")
    host.write("/etc/slurm/slurm.conf", SLURM_CONF)
    host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")  # there is none to detect
    host.sh(START_SLURM)
    until(lambda: host.sh("sinfo --noheader --format=%D --states=idle").strip() == "2")
    host.cli("up", "--nodes", 0, "--listen", host.address)
    return host


def until_given_back(login):
    until(lambda: not login.sh("squeue --noheader"), timeout=60, what="the allocations to end")
    assert not login.machines()
    assert not [line for line in login.processes().values() if "--joined" in line]


def test_a_pool_without_nodes_runs_cpi_on_grown_ones_which_leave_when_idle(login):
    assert not login.machines()
    job = login.json("submit", EXAMPLES / "cpi/cpi.sub", "ranks=4")["cluster"]
    login.cli("grow", "slurm", "--nodes", 2, "--time", "10", "--idle", "5s")
    login.cli("wait", job, "--timeout", 60)
    *ranks, result = login.read("cpi.out").splitlines()
    machines = {line.split()[-1] for line in ranks}
    assert len(machines) == 2 and all(name.startswith("slurm-") for name in machines)
    assert "3.14159265" in result
    until_given_back(login)
    assert login.sh("cat minipool-slurm-*.out").count("Leaving: idle") == 2


def test_a_node_checkpoints_its_jobs_before_its_time_ends(login):
    job = login.submit(f"""
        universe = mpi
        executable = {EXAMPLES}/checkpoint-cpi/cpi.py
        arguments = 100000000 2000
        machine_count = 1
        output = slow.out
        stream_output = true
        queue""")
    login.cli(
        "grow", "slurm", "--cpus", 1, "--time", "1", "--grace", "52s", "--", "--partition", "p"
    )
    [slot, *_] = until(lambda: login.json("status"))
    assert (slot["TotalCpus"], slot["TotalMemory"]) == (1, 300)
    until_given_back(login)
    assert (login.ad(job)["JobStatus"], login.ad(job)["NumCkpts"]) == (1, 1)

    script = login.cli("grow", "slurm", "--time", "1:00:00", "--script").stdout
    allocation = login.run("sbatch", "--parsable", input=script).stdout.strip()
    until(lambda: "resumed at step" in login.read("slow.out"))
    login.run("scancel", allocation)
    until_given_back(login)
    assert (login.ad(job)["JobStatus"], login.ad(job)["NumCkpts"]) == (1, 2)


def test_slurms_refusal_is_passed_on(login):
    assert "partition" in login.refusal("grow", "slurm", "--time", "5", "--", "-p", "none")
    assert "--time" in login.refusal("grow", "slurm", "--time", "soon")
