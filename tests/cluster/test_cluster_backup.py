"""`backup`, `up --restore`, and homes that are put back by hand."""

import io
import shutil
import subprocess
import tarfile

import pytest

from minipool.daemons.schedd.storage import numbering
from minipool.daemons.schedd.storage.opening import open_queue
from minipool.daemons.schedd.storage.reserve import ReserveFile
from minipool.errors import MinipoolError
from minipool.membership.backup import _stage_files, restore_pool
from minipool.membership.provision import make_folders
from minipool.system.home import Home
from minipool.transfer import spool
from tests.cluster.test_cluster_joining import other, refusal  # noqa: F401
from tests.harness import until


def test_a_restored_head_has_all_that_the_running_one_had(site, other):  # noqa: F811
    site.write("more/late.conf", "COLOUR = $(COLOUR) blue\nNOTE @=end\na\nb\n@end\n")
    main = site.write("pool.conf", "COLOUR = pale\nLOCAL_CONFIG_DIR = more\n")
    site.cli("up", "--nodes", 1, "--config", main)
    site.finish(past := site.shell("true"))
    script = f"[ -e state ] || {{ echo first > state; exit 85; }}; until [ -e '{site.folder}/go' ]"
    saving = site.shell(
        f"{script}; do sleep 0.1; done; cat state; echo second > state",
        checkpoint_exit_code=85,
        should_transfer_files="YES",
        output="out",
    )
    until(lambda: site.ad(saving).get("LastCheckpointTime"), what="a checkpoint")
    site.cli("userprio", "--set-factor", "ann", 7)
    until(lambda: "ann@" in site.read(site.home / "state/accounts.json"), what="the accounts")
    assert "lost with it" in refusal(site, "backup", site.home / "b")
    site.cli("backup", backup := site.folder / "head.tar.gz")
    assert backup.stat().st_mode & 0o777 == 0o600
    assert "not empty" in refusal(site, "up", "--restore", backup)
    site.cli("down")
    site.cli("up")
    assert site.shell("true").cluster < 100  # a backup does not make the original a copy
    site.cli("down")
    shutil.rmtree(site.home)
    main.unlink()

    new = other()
    assert "Cannot listen" in refusal(new, "up", "--restore", backup, "--listen", "192.0.2.1")
    assert "restored.conf" in new.cli("up", "--restore", backup).stderr
    assert new.ad(past.cluster)["ExitCode"] == 0
    assert new.cli("config", "get", "COLOUR").stdout.startswith("pale blue")
    assert 7 in [ad["PriorityFactor"] for ad in new.json("userprio")]
    site.write("go", "")
    assert new.finish(saving.cluster)["ExitCode"] == 0 and site.read("out") == "first\n"
    assert "first" not in new.cli("why", saving.cluster).stdout
    assert new.shell("true").cluster > 1_000_000


def test_a_count_of_appended_output_stands_still_while_a_backup_is_packed(tmp_path):
    make_folders(home := Home(tmp_path / "home"))
    ledger = spool.make_ledger_directory(home, 1, 0) / "1-0out"
    ledger.write_text("at the backup")
    (stage := tmp_path / "stage").mkdir()
    _stage_files(home, stage)
    ledger.write_text("later")
    assert (stage / ledger.relative_to(home.root)).read_text() == "at the backup"


@pytest.mark.parametrize(
    "put_back", ["rm -r home; cp -a old home", "cp -a old/. home", "cp old/state/*.db home/state"]
)
def test_an_older_copy_never_issues_an_id_again(tmp_path, put_back):
    def next_id():
        """What a schedd does to the numbers, from its start to its end."""
        make_folders(home := Home(tmp_path / "home"))
        store = open_queue(home, ReserveFile(home.queue_file.with_name("reserve")))
        numbering.skip_if_copied(home, store)
        numbering.seal(home, store)
        store.set_last_cluster(number := store.last_cluster() + 1)
        numbering.seal(home, store)
        store.connection.close()
        return number

    issued = [next_id()]
    subprocess.run(["cp", "-a", "home", "old"], cwd=tmp_path, check=True)
    issued.append(next_id())
    for _ in range(2):
        subprocess.run(put_back, shell=True, cwd=tmp_path, check=True)
        issued.append(next_id())
    assert issued[:2] == [1, 2] and 1_000_000 < issued[2] < issued[3]


def archive(path, *members):
    with tarfile.open(path, "w:gz") as out:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, link, 0o700
            out.addfile(member, io.BytesIO())
    return path


@pytest.mark.parametrize(
    "members",
    [
        [("spool/../../escaped", tarfile.REGTYPE, "")],
        [("spool/out", tarfile.SYMTYPE, "../.."), ("spool/out/escaped", tarfile.REGTYPE, "")],
        [("spool/out", tarfile.SYMTYPE, "../../escaped"), ("spool/out", tarfile.REGTYPE, "")],
        [("spool/out", tarfile.LNKTYPE, "../b.tar.gz")],
    ],
)
def test_a_restore_writes_nothing_outside_the_home(tmp_path, members):
    start = [("backup.json", tarfile.REGTYPE, ""), ("spool", tarfile.DIRTYPE, "")]
    with pytest.raises(MinipoolError, match="it holds 'spool/"):
        restore_pool(Home(tmp_path / "home"), archive(tmp_path / "b.tar.gz", *start, *members))
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("kept", [0, 30, -4])
def test_a_cut_backup_is_refused(tmp_path, kept):
    file = archive(tmp_path / "b.tar.gz", ("backup.json", tarfile.REGTYPE, ""))
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(MinipoolError, match="not a whole backup"):
        restore_pool(Home(tmp_path / "home"), file)
    assert not [path for path in (tmp_path / "home").rglob("*") if path.suffix == ".json"]


def test_workers_find_a_head_that_is_restored_on_another_machine(lab):
    head, worker, spare = map(lab.add, ("head", "worker", "spare"))

    def name_head(host):
        worker.write("/etc/hosts", f"127.0.0.1 localhost\n{host.address} head\n")

    name_head(head)
    head.cli("up", "--nodes", 0, "--listen", "0.0.0.0")
    worker.cli("join", "-", "--cpus", 2, input=head.cli("invite").stdout)
    waits = (
        "shell = touch /srv/work/{0}; until [ -e /srv/work/go ]; do sleep 0.1; done; : {0}\nqueue"
    )
    known = head.submit(waits.format("known"))
    until(worker.path("known").exists)
    head.cli("backup", "b.tar.gz")
    later = head.submit(waits.format("later"))
    until(worker.path("later").exists)
    shutil.copy(head.path("b.tar.gz"), spare.path("b.tar.gz"))
    head.lose_power()

    name_head(spare)
    spare.cli("up", "--restore", "b.tar.gz")
    until(lambda: not any(": later" in line for line in worker.processes().values()), 60)
    worker.write("go", "")
    spare.cli("wait", known)
    assert spare.ad(known)["JobRunCount"] == 1
    assert spare.submit("shell = true\nqueue") > later
    [row] = spare.json("node", "list")
    assert (row["state"], row["address"]) == ("connected", worker.address)
