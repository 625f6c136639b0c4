"""Output files for a user on another host than the head."""

from minipool.system.home import login_name
from tests.cluster.test_cluster_joining import head, head_home, invite, other  # noqa: F401
from tests.pool.test_pool_output_files import modes


def test_a_fetch_appends_makes_folders_and_keeps_the_submits_umask(head, other):  # noqa: F811
    other().cli("join", invite(head), "--cpus", 2)
    laptop = other()
    laptop.cli("login", head.cli("user", "add", login_name(), "--token").stdout)
    text = "shell = echo $(word); echo > made\noutput = o/out\nlog = l/log\nqueue\n"

    def run(*settings):
        job = laptop.cli("submit", "-", "--terse", *settings, input=text, umask=0o077)
        laptop.cli("wait", number := job.stdout.split(".")[0], umask=0o022)
        return number

    first = run("word=one")
    assert laptop.cli("logs", first).stdout == "one\n"
    assert modes(laptop.folder) == {
        **dict.fromkeys(("o", "l"), 0o700),
        **dict.fromkeys(("o/out", "l/log", "made"), 0o600),
    }
    run("word=two")
    assert "o/out has changed since job" in laptop.cli("logs", first, check=False).stderr
    laptop.cli("wait", run("word=three", "output_mode=append"))
    assert laptop.read("o/out") == "two\nthree\n"
