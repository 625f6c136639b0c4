"""A pool started by root, used from real accounts. They exist only on the test hosts."""

import pytest

from tests.cluster.hosts import POOL_HOME, provision_pool
from tests.harness import until

ALICE, BOB = {"user": "alice"}, {"user": "bob"}
SECRET = "/srv/home/alice/secret"
BY_NAME = "cat /dev/stdin; id -un > /dev/stdout; id -un > /dev/stderr"
SANDBOX = "should_transfer_files = YES"


@pytest.fixture(scope="module")
def hosts(shared_lab):
    """The head runs jobs too, in place. Carol has no account on the worker."""
    head, worker = provision_pool(shared_lab, ["worker"])
    for host in (head, worker):
        for name in ("alice", "bob"):
            host.add_account(name)
    if head.cli("--version", check=False, **ALICE).returncode:
        pytest.skip("other accounts cannot read this Python, environment or source tree")
    head.add_account("carol")
    head.write("jobs.conf", "DAEMON_LIST = $(DAEMON_LIST) STARTD\nNUM_CPUS = 2\n")
    head.provision("head", "--config", "jobs.conf", "--user", "alice", "--user", "bob")
    head.cli("user", "add", "carol")
    until(lambda: head.machines() == {"head", "worker"})
    head.write(SECRET, "alice's words\n", **ALICE)
    return head, worker


@pytest.fixture
def head(hosts):
    yield hosts[0]
    hosts[0].cli("rm", "--constraint", "true", check=False)
    until(lambda: not hosts[0].json("q"))


def output_of(head, script, machine, more="", **who):
    head.write("job.sh", f"#!/bin/sh\n{script}\ntrue\n", **who)
    job = head.submit(
        f'executable = job.sh\noutput = out\nerror = out\nrequirements = Machine == "{machine}"\n'
        f"{more}\nqueue",
        **who,
    )
    head.cli("wait", job, "--timeout", 60, **who)
    return head.sh("cat out", **who)


def test_each_user_has_a_key_that_only_they_can_read(head):
    key = f"{POOL_HOME}/keys/users/alice.key"
    before = head.read(key)
    assert head.cli("user", "add", "alice").stderr == "" and head.read(key) == before
    assert head.sh(f"stat -c '%U %a' {key}") == "alice 600\n"
    roles = {user["name"]: user["role"] for user in head.json("user", "list")}
    assert roles == {"root": "admin", "alice": "user", "bob": "user", "carol": "user"}
    head.add_account("dave")
    assert "minipool user add dave" in head.refusal("q", user="dave")
    head.cli("user", "add", "dave")
    head.sh(f"cp -r {POOL_HOME}/keys/users/dave.key kept; minipool q", user="dave")
    head.cli("user", "remove", "dave")
    head.sh(f"cp -p /srv/home/dave/kept {POOL_HOME}/keys/users/dave.key")
    assert "revoked" in head.refusal("q", user="dave")


def test_users_cannot_administer(head):
    commands = "invite|user add bob|user remove alice|node revoke worker|drain worker|down|reconfig"
    for command in (*commands.split("|"), "userprio --set-factor bob 0.1", "up"):
        assert "Permission denied" not in head.refusal(*command.split(), **BOB)
    assert head.machines() == {"head", "worker"}


@pytest.mark.parametrize("machine", ["head", "worker"])
def test_a_job_runs_as_its_submitter_and_reads_no_keys(head, machine):
    keys = f"{POOL_HOME}/keys"
    private = f"{keys}/daemon.key {keys}/users/root.key {keys}/users/alice.key {keys}/admitted/*"
    script = f"id -un; id -Gn; cat {private} {POOL_HOME}/state/queue.db {SECRET} 2>/dev/null"
    assert output_of(head, script, machine, '+Owner = "alice"', **BOB) == "bob\nbob\n"
    assert head.sh("stat -c %U out", **BOB) == "bob\n"


def test_without_an_account_on_the_node_a_job_is_lent_a_uid(head):
    assert output_of(head, "id -un", "worker", user="carol") == "carol\n"
    assert int(output_of(head, "id -u", "worker", user="carol")) >= 2_100_000_000
    assert head.cli("run", "--", "id", "-un", user="carol").stdout == "carol\n"


def test_another_account_can_open_its_standard_streams_by_name(head):
    assert head.sh(f"echo in | minipool run -- sh -c '{BY_NAME}' 2>&1", **BOB) == "in\nbob\nbob\n"
    assert output_of(head, BY_NAME, "worker", **BOB) == "bob\nbob\n"


def test_a_local_universe_job_and_a_gang_have_their_submitters_rights(head):
    job = head.submit("universe = local\nshell = id -un > local\nqueue", **BOB)
    head.cli("wait", job, **BOB)
    assert head.sh("cat local", **BOB) == "bob\n"
    program = "from mpi4py import MPI; import os; MPI.COMM_WORLD.Barrier(); os.system('id -un')"
    assert head.cli("run", "-n", 4, "--", "python", "-c", program, **BOB).stdout == "bob\n" * 4


@pytest.mark.parametrize("machine", ["head", "worker"])
def test_one_user_cannot_touch_or_read_anothers_job(head, machine):
    job = head.submit(
        f"""
        shell = echo private > data; pwd; sleep 600
        environment = PASSWORD=private
        output = out
        requirements = Machine == "{machine}"
        {SANDBOX}
        queue""",
        **ALICE,
    )
    sandbox = until(lambda: head.cli("logs", job, **ALICE).stdout.strip())
    for verb in ("rm", "hold", "release", "vacate", "suspend", "checkpoint", "logs", "why"):
        assert "belongs to alice" in head.refusal(verb, job, **BOB)
    assert "belongs to alice" in head.refusal("edit", job, "Cmd", '"/bin/false"', **BOB)
    head.cli("rm", "--constraint", "true", check=False, **BOB)
    seen = head.ad(job, **BOB)
    assert seen["JobStatus"] == 2 and seen["Owner"] == "alice" and "private" not in str(seen)
    assert head.json("q", "--constraint", 'regexp("private", Environment)', **BOB) == []
    assert "private" not in head.cli("status", "--json", **BOB).stdout
    script = f"cat {sandbox}/data {sandbox}/.job.ad {sandbox}/../* 2>/dev/null"
    assert output_of(head, script, machine, SANDBOX, **BOB) == ""
    assert "kept by the pool" in head.refusal("edit", job, "Owner", '"bob"', **ALICE)


@pytest.mark.parametrize("machine", ["head", "worker"])
def test_the_pool_opens_no_file_for_a_user_that_they_could_not(head, machine):
    """The paths are edited in, since `submit` would itself refuse them."""
    changes = {
        "In": SECRET,
        "Cmd": SECRET,
        "TransferInput": f"{POOL_HOME}/keys/daemon.key",
        "Out": SECRET,
        "TransferOutputRemaps": "made = /etc/planted",
        "UserLog": SECRET,
    }
    head.write("cat.sh", "#!/bin/sh\ncat - ./*.key; echo made > made\n", **BOB)
    job = head.submit(
        f"""
        executable = cat.sh
        output = out.$(Process)
        requirements = Machine == "{machine}"
        {SANDBOX if machine == "worker" else ""}
        hold = true
        queue {len(changes)}""",
        **BOB,
    )
    for proc, (name, path) in enumerate(changes.items()):
        head.cli("edit", f"{job}.{proc}", name, f'"{path}"', **BOB)
    head.cli("release", job, **BOB)
    head.cli("wait", job, "--timeout", 60, check=False, **BOB)
    held = {ad["ProcId"]: ad["HoldReason"] for ad in head.json("q", job, **BOB)}
    assert all("Permission denied" in held[proc] for proc in range(5)), held
    for asked in ([f"{job}.3"], [f"{job}.5", "--events"]):
        assert "words" not in head.cli("logs", *asked, check=False, **BOB).stdout
    assert head.read(SECRET) == "alice's words\n" and not head.path("/etc/planted").exists()
    assert head.sh("cat out.* | grep -c -e words -e secret || true", **BOB) == "0\n"


def test_a_user_on_a_laptop_is_the_same_user(shared_lab, head):
    laptop = shared_lab.add("laptop")
    laptop.add_account("al")
    me = {"user": "al", "home": "/srv/home/al/.minipool"}
    laptop.cli("login", head.cli("user", "add", "alice", "--token").stdout, **me)
    laptop.write("job.sub", "shell = id -un; echo made > made\noutput = out\nqueue\n", **me)
    job = laptop.json("submit", "job.sub", "--wait", **me)["cluster"]
    assert laptop.sh("cat out made", **me) == "alice\nmade\n"
    assert laptop.ad(job, **me)["Owner"] == "alice" and "nothing to fetch" in head.refusal(
        "fetch", job, **BOB
    )
    assert laptop.cli("run", "--", "cat", "made", **me).stdout == "made\n"
    line = f"seq 2 | minipool run -n 3 -- sh -c '{BY_NAME}' 2>&1 | sort"
    assert laptop.sh(line, **me).split() == ["1", "2", *["alice"] * 6]


def test_a_node_that_a_user_runs_takes_no_other_users_jobs(hosts, head):
    own = {"home": "/srv/home/alice/node", **ALICE}
    hosts[1].cli("join", head.cli("invite").stdout, "--name", "desk", **own)
    bobs = head.submit('shell = true\nrequirements = Machine == "desk"\nqueue', **BOB)
    assert output_of(head, "id -un", "desk", **ALICE) == "alice\n"
    assert "machine_start" in [reason["code"] for reason in head.json("why", bobs)["reasons"]]
    hosts[1].cli("down", **own)


def test_a_root_node_serves_users_whatever_its_umask_or_says_that_it_cannot(hosts, head):
    worker, token = hosts[1], head.cli("invite").stdout.strip()
    worker.sh(f"umask 077; minipool join {token} --name strict", home="/srv/strict")
    assert output_of(head, "id -un", "strict", **BOB) == "bob\n"
    worker.sh("mkdir -m 700 /srv/closed")
    said = worker.cli("join", token, "--name", "closed", home="/srv/closed/pool").stderr
    assert "takes only the jobs of root" in said and "/srv/closed " in said
    bobs = head.submit('shell = true\nrequirements = Machine == "closed"\nqueue', **BOB)
    assert output_of(head, "id -un", "closed") == "root\n" and head.ad(bobs)["JobStatus"] == 1
    for home in ("/srv/strict", "/srv/closed/pool"):
        worker.cli("down", home=home)


def test_a_personal_pool_admits_only_its_owner(hosts):
    worker, home = hosts[1], {"home": "/srv/home/alice/pool"}
    worker.sh("chmod 755 .; umask 0; minipool up", **ALICE, **home)
    assert worker.cli("run", "--", "id", "-un", **ALICE, **home).stdout == "alice\n"
    assert "personal pool" in worker.refusal("user", "add", "bob", **ALICE, **home)
    for command in ("q", "invite", "down", "up"):
        worker.refusal(command, **BOB, **home)
    assert "no key" in worker.refusal("q", **home)
    assert "Only the account" in worker.refusal("user", "add", "bob", **home)
    worker.cli("down", **ALICE, **home)


def test_users_with_no_account_are_kept_apart(head):
    head.add_account("erin")
    head.cli("user", "add", "erin")
    script = "umask 77; echo private | tee data > /dev/shm/carols; echo $PWD $(id -u) $$; sleep 600"
    head.write("wait.sh", f"#!/bin/sh\n{script}\n", user="carol")
    text = 'executable = wait.sh\noutput = seen\nrequirements = Machine == "worker"\nqueue'
    job = head.submit(text, user="carol")
    sandbox, uid, pid = until(lambda: head.cli("logs", job, user="carol").stdout.split())
    script = f"""
        cat {sandbox}/data /dev/shm/carols 2>/dev/null
        kill -0 {pid} 2>&1 | grep -o -m1 'not permitted'
        python -c 'import os, pwd; print(pwd.getpwuid(os.getuid()).pw_name)'; id -Gn"""
    assert output_of(head, script, "worker", user="erin") == "not permitted\nerin\nerin\n"
    assert output_of(head, "rm /dev/shm/carols; id -u", "worker", user="carol") == f"{uid}\n"
