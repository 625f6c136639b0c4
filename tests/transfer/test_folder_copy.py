"""A copy of a whole folder goes out and comes back, and no version of a file is lost on the way."""

import contextlib
import os
import random
import shutil
import stat
from pathlib import Path

import pytest

from minipool.client.portable import FolderCopy
from minipool.errors import SubmitError
from minipool.languages.submit.cluster import Cluster
from minipool.protocol.codes import Status, Transferred
from minipool.protocol.job_ad.arguments import split_words
from minipool.protocol.job_ad.plan import with_parents
from minipool.system.home import login_name
from minipool.transfer.remote import fetch_outputs, spool_inputs
from tests.transfer.rig import drafts_in, read_tree, write_tree

NAMES = ("a", "b.csv", ".hidden", "d", ".git", "x, y", os.fsdecode(b"\xff"))
LONG_AGO = 10**18


class Run:
    """`minipool run` in `folder` on a joined node, from the head or a `remote` host."""

    def __init__(self, rig, folder, remote=False, nodes=1, **choice):
        copy = FolderCopy(str(folder), "/bin/true", ["true"], **choice)
        copy.check(1000, 1 << 20)
        self.rig, self.remote, self.sent = rig, remote, {}
        ad = {"Iwd": str(folder), "Cmd": "/bin/true", "TransferExecutable": False}
        self.ad = ad | copy.attributes()
        if remote:
            self.key = rig.admit("user", login_name())
            cluster = Cluster(1, self.ad | {"ClusterId": 1000 + next(rig.clusters)})
            self.ad = spool_inputs(rig.contact, self.key, cluster, None, self.sent).job(0)
        self.job = rig.job(nodes=nodes, **self.ad)
        assert [self.job.stage_in(node).fault for node in range(nodes)] == [None] * nodes
        self.sandbox, self.label = self.job.scratch, f"job-{self.job.cluster}.0"

    def end(self, node=0):
        """Brings the outputs home, and returns what is reported, by kind."""
        fault = self.job.stage_out(node).fault
        reports = {fault.subcode: fault.message} if fault else {}
        if self.remote:
            ad = self.ad | {"JobStatus": Status.HELD}  # so that the head keeps its copy
            heard = []
            fetch_outputs(self.rig.contact, self.key, ad, None, self.sent, heard.append)
            reports |= {report.number: str(report) for report in heard}
        assert set(reports) <= {Transferred.CONFLICT, Transferred.NOTE}, reports
        return reports


def versions(top):
    """What each name holds, with no link followed. An empty folder is None."""
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in folders + files):
            name = str(path.relative_to(top))
            if path.is_symlink():
                found[name] = ("link", os.readlink(path))
            elif path.is_file():
                found[name] = path.read_text()
            elif not any(path.iterdir()):
                found[name] = None
    return found


def folders_and_files(names):
    files = {name for name, held in names.items() if held is not None}
    return {folder for name in names for folder in with_parents(name)} - files, files


def change(top, chance, steps):
    """Every write is a new version, of the same size and often with the same time."""
    for _ in range(steps):
        known = [top / name for name in sorted(versions(top))]
        fresh = top.joinpath(*chance.choices(NAMES, k=chance.randint(1, 3)))
        path = chance.choice(known) if known and chance.random() < 0.6 else fresh
        step = chance.choice(
            ["write"] * 4 + ["remove", "to folder", "to file", "link", "touch", "chmod", "rename"]
        )
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            if step in ("remove", "to folder", "to file", "link") and os.path.lexists(path):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            if step in ("write", "to file"):
                path.write_text(f"{chance.getrandbits(64):016x}")
                if chance.random() < 0.7:
                    os.utime(path, ns=(LONG_AGO, LONG_AGO))
            elif step == "to folder":
                path.mkdir()
            elif step == "link":
                path.symlink_to(chance.choice(NAMES))
            elif step == "touch":
                os.utime(path)
            elif step == "chmod":
                path.chmod(chance.choice([0o700, 0o755]))
            elif step == "rename":
                path.rename(fresh)


@pytest.mark.parametrize("remote", [False, True])
def test_no_version_is_lost_that_the_job_did_not_itself_replace(joined_rig, tmp_path, remote):
    verdicts = set()
    for seed in range(int(os.environ.get("MINIPOOL_TEST_FOLDERS", 40))):
        chance, home = random.Random(seed), tmp_path / str(seed)
        home.mkdir()
        change(home, chance, 20)
        sent, run = versions(home), Run(joined_rig, home, remote)
        assert versions(run.sandbox) == sent, seed
        change(run.sandbox, chance, chance.randrange(12))
        change(home, chance, chance.choice([0, 3, 10]))
        made, before = versions(run.sandbox), versions(home)
        conflict = Transferred.CONFLICT in run.end()
        after = versions(home)

        written = {name: held for name, held in made.items() if held and held != sent.get(name)}
        for name, held in before.items():
            replaced_by_the_job = name in written and held == sent.get(name)
            assert not held or after.get(name) == held or replaced_by_the_job, (seed, name)
        assert set(written.values()) <= set(after.values()), seed
        assert conflict or written.items() <= after.items(), seed
        (folders, files), (new_folders, new_files) = map(folders_and_files, (sent, made))
        removed = (folders | files) - (new_folders | new_files)
        reshaped = removed or folders & new_files or files & new_folders
        assert not conflict or before != sent or reshaped, seed
        assert conflict or before != sent or after == made, seed

        assert (Transferred.CONFLICT in run.end(), versions(home)) == (conflict, after), seed
        assert not drafts_in(home), seed
        verdicts.add(conflict)
    assert verdicts == {False, True}


@pytest.mark.parametrize("remote", [False, True])
def test_each_kind_of_conflict_keeps_the_file_at_home_and_names_the_jobs(
    joined_rig, tmp_path, remote
):
    write_tree(tmp_path, dict.fromkeys(("edited", "fine", "touched", "now", "d/f", "unsent"), "0"))
    run = Run(joined_rig, tmp_path, remote, exclude=["unsent"])
    write_tree(run.sandbox, dict.fromkeys(("edited", "fine", "now", "d/f", "unsent", "new"), "J"))
    os.utime(run.sandbox / "touched")
    (tmp_path / "now").unlink()
    shutil.rmtree(tmp_path / "d")
    mine = dict.fromkeys(("edited", "touched", "now/f", "d", "new"), "H")
    write_tree(tmp_path, mine)
    told = run.end()[Transferred.CONFLICT]
    label = f"job-{run.ad['ClusterId']}.0" if remote else run.label
    kept = [f"{name}.{label}" for name in ("edited", "now", "unsent", "new")]
    beside = dict.fromkeys([*kept, f"d.{label}/f"], "J")
    assert read_tree(tmp_path) == mine | beside | {"fine": "J", "unsent": "0"}
    assert all(name in told for name in kept)


@pytest.mark.parametrize("remote", [False, True])
def test_modes_empty_folders_and_links_come_home_and_removals_are_told(
    joined_rig, tmp_path, remote
):
    write_tree(tmp_path, {"tool": "", "private": "0", "old": "0", "dropped/": "", "t": "0"})
    (tmp_path / "link").symlink_to("t")
    run = Run(joined_rig, tmp_path, remote)
    (run.sandbox / "tool").chmod(0o751)
    (run.sandbox / "old").rename(run.sandbox / "renamed")
    (run.sandbox / "latest").symlink_to("empty")
    write_tree(run.sandbox, {"private": "1", "empty/": "", "link": "through"})
    (tmp_path / "private").chmod(0o600)
    (tmp_path / "dropped").rmdir()
    assert run.end()[Transferred.CONFLICT].endswith("only: old")
    assert versions(tmp_path) == {
        "tool": "",
        "private": "1",
        "old": "0",
        "renamed": "0",
        "t": "through",
        "empty": None,
        "link": ("link", "t"),
        "latest": ("link", "empty"),
    }
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("tool", "private")]
    assert modes == [0o751, 0o600]


def test_links_out_of_the_folder_are_followed_and_never_made(joined_rig, tmp_path):
    write_tree(tmp_path, {"home/": "", "far/f": "0", "single": "0"})
    (tmp_path / "home/data").symlink_to("../far")
    (tmp_path / "home/one").symlink_to(tmp_path / "single")
    run = Run(joined_rig, tmp_path / "home")
    assert versions(run.sandbox) == {"data/f": "0", "one": "0"}
    write_tree(run.sandbox, {"data/f": "1", "one": "1"})
    (run.sandbox / "up").symlink_to("..")
    os.mkfifo(run.sandbox / "pipe")
    told = run.end()[Transferred.CONFLICT]
    assert "one is a link to a file elsewhere" in told and "come home: pipe, up" in told
    assert sorted(os.listdir(tmp_path / "home")) == ["data", "one", f"one.{run.label}"]
    assert [(tmp_path / name).read_text() for name in ("far/f", "single")] == ["1", "0"]


def test_two_ranks_that_change_one_file_both_keep_their_version(joined_rig, tmp_path):
    write_tree(tmp_path, {"f": "0"})
    run = Run(joined_rig, tmp_path, nodes=3)
    for node, text in enumerate("AB0"):
        run.job.write({"f": text}, node)
    assert [bool(run.end(node)) for node in range(3)] == [False, True, False]
    assert read_tree(tmp_path) == {"f": "A", f"f.{run.label}-node1": "B"}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    ("choice", "wanted"),
    [
        ({}, {".env", ".git/HEAD", "a.py", "d/x.h5", "d/y"}),
        ({"exclude": ["*.h5", "./.git/"]}, {".env", "a.py", "d/y"}),
        ({"send": ["d", "a.py"], "exclude": ["d/y"]}, {"a.py", "d/x.h5"}),
    ],
)
def test_all_is_sent_but_keys_and_what_the_user_leaves_out(
    joined_rig, tmp_path, choice, wanted, remote
):
    names = ".env .git/HEAD a.py d/x.h5 d/y pool/contact.json pool/keys/users/me __pycache__/a"
    write_tree(tmp_path, dict.fromkeys(names.split(), "0"))
    assert set(versions(Run(joined_rig, tmp_path, remote, **choice).sandbox)) == wanted


def copy_of(folder, files, *argv, **choice):
    write_tree(folder, dict.fromkeys(files.split(), "text"))
    program = os.path.join(folder, argv[0]) if "/" in argv[0] else f"/usr/bin/{argv[0]}"
    return FolderCopy(str(folder), program, argv, **choice)


def test_paths_into_the_folder_follow_it_and_the_systems_do_not(tmp_path):
    argv = ("./bin/prog", f"--out={tmp_path}/new", f"{tmp_path}/in", "/etc/hostname", "/", "a=b")
    copy = copy_of(tmp_path, "bin/prog in", *argv)
    words = split_words(copy.attributes()["SandboxCommand"])
    assert words == ["./bin/prog", "--out=./new", "./in", "/etc/hostname", "/", "a=b"]
    assert not copy.outside


def test_a_script_outside_the_folder_goes_along_but_another_path_there_is_refused(tmp_path):
    copy = copy_of(tmp_path / "here", "x ../s.py", "python", "../s.py", "../result")
    assert copy.attributes()["TransferInput"] == f"./,{tmp_path}/s.py"
    with pytest.raises(SubmitError, match=r"\.\./result is outside"):
        copy.check(9, 99)


@pytest.mark.parametrize("obstacle", ["files", "MB", "FIFO", "folder that it is in"])
def test_a_folder_that_cannot_be_sent_whole_is_refused_with_the_flags(tmp_path, obstacle):
    if obstacle == "FIFO":
        os.mkfifo(tmp_path / "odd")
    elif obstacle == "folder that it is in":
        (tmp_path / "odd").symlink_to("..")
    else:
        write_tree(tmp_path, {"odd/big": "x" * 9999} if obstacle == "MB" else {"odd/a/b/c/": ""})
    with pytest.raises(SubmitError, match=f"{obstacle}.*--send.*--exclude"):
        copy_of(tmp_path, "a", "true").check(4, 999)
    copy_of(tmp_path, "", "true", exclude=["odd"]).check(4, 999)
