"""The table of job attributes: that it is whole, and that no value of a user's vanishes unsaid."""

import ast
import re
import shutil
import subprocess
import sys

import pytest

from minipool.dag.launch import CheckedDag
from minipool.dag.model import Options
from minipool.errors import MinipoolError
from minipool.languages.config.loading import config_from_text
from minipool.languages.submit.command import command_cluster
from minipool.languages.submit.description import from_mapping
from minipool.protocol.attribute_reference import reference_page
from minipool.protocol.attributes import ATTRIBUTES, keys
from tests.harness import REPOSITORY
from tests.schedd.rig import Rig
from tests.submit.helpers import ENVIRON, build

PACKAGE = REPOSITORY / "minipool"
NAMES = [row.name for row in ATTRIBUTES.values()]
WRITERS = ("daemons/schedd", "languages/submit", "client", "dag", "transfer", "cli/run.py")
# What the code that writes job ads also has: macros, keys of other records, and the attributes
# that only a dry run shows, for the features of HTCondor's that a real submit refuses.
OTHER_WORDS = """
    Cluster IsLinux IsWindows Item ItemIndex JobId Process Row Step
    Cpus Disk GPUs Memory DedicatedScheduler Story Waiting
    JobRequiresSandbox StreamIn WantIOProxy
"""


def words_used_as_keys(tree):
    """Capitalised strings that are assigned to, are keys of a dict, or are given to a setter."""
    for node in ast.walk(tree):
        found = []
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            found = [node.slice]
        elif isinstance(node, ast.Dict):
            found = node.keys
        elif isinstance(node, ast.Call):
            found = [ast.Constant(keyword.arg) for keyword in node.keywords]
            if re.match("set|replace|add|count|incr", getattr(node.func, "attr", "")):
                found += node.args[:1]
        for word in found:
            text = getattr(word, "value", None)
            if isinstance(text, str) and re.fullmatch(r"\+?[A-Z]\w*[a-z]\w*", text):
                yield text.removeprefix("+")


def test_every_attribute_that_the_code_writes_is_in_the_table():
    assert all((PACKAGE / writer).exists() for writer in WRITERS)
    files = {file for w in WRITERS for file in (PACKAGE / w, *(PACKAGE / w).rglob("*.py"))}
    files.remove(PACKAGE / "dag/node_status.py")  # its ads are not jobs'
    written = {
        word
        for file in filter(lambda path: path.is_file(), files)
        if file.name not in ("userlog.py", "node_status.py")  # their ads are not jobs'
        for word in words_used_as_keys(ast.parse(file.read_bytes()))
    }
    assert {"JobUmask", "RemoteHost", "DAG_NodesDone", "RequestMemoryDefaulted"} <= written
    assert sorted(written - {*NAMES, *OTHER_WORDS.split()}) == []


def test_every_attribute_of_a_job_that_was_held_and_run_is_in_the_table():
    rig = Rig()
    cluster = rig.submit("hold = true\naccounting_group = g\nqueue")
    rig.act("release", cluster)
    [order] = rig.start("a")
    seen = set(rig.ads()[0])
    rig.end("a", order.run, 3)
    seen.update(rig.ads(history=True)[0])
    assert {"LastHoldReason", "CompletionDate"} <= seen
    assert seen - set(NAMES) == set()


def test_the_reference_page_is_current():
    page = REPOSITORY / "docs" / "job-attributes.md"
    assert page.read_text(encoding="utf-8") == reference_page() + "\n"


def test_one_row_makes_a_new_attribute_with_its_command(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "minipool", ignore=shutil.ignore_patterns("__pycache__"))
    table = tmp_path / "minipool/protocol/attributes.py"
    row = "JobNiceness | 0..19 | user | niceness | public match cited | How nice it is.\n"
    text = table.read_text(encoding="utf-8")
    table.write_text(text.replace("\nJobUmask ", f"\n{row}JobUmask "), encoding="utf-8")
    script = """if True:
        from minipool.daemons.schedd.model.access import PUBLIC
        from minipool.languages.submit.description import from_text
        from minipool.languages.submit.editing import attributes_for
        from minipool.protocol.attribute_reference import reference_page
        ad = from_text("shell = true\\nniceness = 3 + 4\\nqueue").build(1, cwd="/", environ={}).ad
        print(ad["JobNiceness"], ad["SubmitOrigins"], attributes_for("niceness", "2", "/", {}))
        print("jobniceness" in PUBLIC, "How nice it is" in reference_page())
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "7 ['JobNiceness=<text>:2'] {'JobNiceness': 2}\nTrue True\n"


def sample(name):
    """A value that the attribute can have, and that no job has by itself."""
    kind = ATTRIBUTES[name.lower()].type if name != "Story" else "text"
    if url_text := {"OutputDestination": "s://seven", "TransferPlugins": "s=/seven"}.get(name):
        return url_text, f'"{url_text}"'
    if kind == "boolean":
        return True, "true"
    if kind == "jobs":  # any id would have to exist
        return " ", '" "'
    return ("/seven", '"/seven"') if name.lower() in keys("literal") or kind == "text" else (7, "7")


def queued(cluster):
    rig = Rig()
    fields = {"count": cluster.count, "ad": cluster.ad, "columns": cluster.columns}
    rig.ask("Submit", cluster=rig.ask("NewCluster"), token="t", **fields)
    return rig.ads()[0]


@pytest.mark.parametrize("written", ["+{}".format, lambda name: f"my.{name.upper()}"])
def test_each_attribute_in_a_submit_file_is_kept_or_warned_of(written):
    for name in set(NAMES) - {"Requirements"}:  # which is joined to the job's other needs
        value, text = sample(name)
        cluster = build(f"skip_filechecks = true\n{written(name)} = {text}")
        warned = any(f"sets {name.lower()} itself" in w.lower() for w in cluster.warnings)
        assert warned == (name.lower() in keys("pool", "submit", "both")), name
        if not warned:
            ad = queued(cluster)
            assert [(n, v) for n, v in ad.items() if n.lower() == name.lower()] == [(name, value)]


def test_a_story_is_the_users_own():
    commands = {"executable": "/bin/echo", "+Story": '"one"', "+BytesSent": 7}
    cluster = from_mapping(commands).build(1, cwd="/", environ={})
    [warning] = cluster.warnings
    assert warning.endswith("BytesSent: ignored, because minipool sets BytesSent itself")
    ad = queued(cluster)
    assert (ad["Story"], "BytesSent" in ad) == ("one", False)


def test_appended_and_configured_attributes_are_warned_of():
    config = config_from_text("SUBMIT_ATTRS = NumHolds\nNumHolds = 3")
    cluster = build("+ImageSize = 5", append=["+exitcode = 1"], config=config)
    assert [warning.rpartition(": ")[2] for warning in cluster.warnings] == [
        "ignored, because minipool sets NumHolds itself",
        "kept only until minipool sets ImageSize itself",
        "ignored, because minipool sets exitcode itself",
    ]
    assert cluster.ad["ImageSize"] == 5


def test_each_edit_is_kept_or_refused_by_name():
    rig = Rig()
    for name in (*NAMES, "Story"):
        value, cluster = sample(name)[0], rig.submit()
        edit = {"ids": [(cluster, 0)], "attributes": {name.upper(): value}}
        if name.lower() in keys("pool", "fixed"):
            with pytest.raises(MinipoolError, match=f"{name.upper()} is kept by the pool"):
                rig.ask("Edit", **edit)
        else:
            rig.ask("Edit", **edit)
            [ad] = rig.ads(ids=[(cluster, 0)])
            assert [v for n, v in ad.items() if n.lower() == name.lower()] == [value], name


def test_a_commands_attributes_are_read_as_a_submit_files_are():
    extra = {
        "requestmemory": 64,
        "requirements": True,
        "BytesSent": 7,
        "JobStatus": 2,
        "MinHosts": 1,
    }
    cluster = command_cluster(["true"], 1, cwd="/", environ=ENVIRON, extra=extra)
    assert [warning.partition(":")[0] for warning in cluster.warnings] == ["BytesSent", "JobStatus"]
    ad = queued(cluster)
    assert (ad["RequestMemory"], ad["Requirements"]) == (64, True)
    assert not {"RequestMemoryDefaulted", "requirements", "BytesSent"} & ad.keys()


def test_the_executor_warns_of_attributes_that_it_cannot_keep(pool):
    given = {"out": "mine", "NumHolds": 1, "Story": "one", "jobumask": 0o27}
    with pytest.warns(RuntimeWarning) as caught, pool.client.executor(attributes=given) as executor:
        future = executor.submit(int)
    assert [str(warning.message).partition(":")[0] for warning in caught] == ["out", "NumHolds"]
    [ad] = pool.client.ads(future.job_id)
    assert (ad["Story"], ad["JobUmask"], "jobumask" in ad) == ("one", 0o27, False)


def test_a_dag_warns_of_attributes_that_it_or_the_pool_replaces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        "JOB a a.sub",
        'VARS a +BytesSent="7" +dagnodename="\\"b\\""',
        "PRIORITY a 2",
        "SET_JOB_ATTR QDate = 1",
    ]
    (tmp_path / "w.dag").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "a.sub").write_text("shell = true\n+JobPrio = 9\nqueue", encoding="utf-8")
    warnings = CheckedDag(None, "w.dag", str(tmp_path), Options()).warnings
    named = [re.search(r"sets (\w+) itself", warning)[1] for warning in warnings]
    assert named == ["QDate", "BytesSent", "DAGNodeName", "JobPrio"]
