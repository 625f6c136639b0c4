import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from minipool.cli.config import config as config_command
from minipool.errors import MinipoolError
from minipool.languages.config.loading import load_config
from minipool.languages.config.snapshot import load_snapshot, save_snapshot
from minipool.languages.config.unused import unused_lines


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


def test_layers_apply_in_order(write, monkeypatch):
    main = write("main", "X = $(X) main\nLOCAL_CONFIG_FILE = local\nLOCAL_CONFIG_DIR = conf d")
    for name in ("conf d/20", "conf d/10", "conf d/10~", "conf d/.hidden", "last"):
        write(name, f"X = $(X) {name.rpartition('/')[2]}")
    write("local", "X = $(X) local\nLOCAL_CONFIG_FILE = local, last")
    monkeypatch.setenv("_condor_X", "$(X) variable")
    config = load_config(
        [main, write("second", "X = $(X) second")],
        facts={"X": "fact"},
        overrides={"X": "$(X) override"},
    )
    assert config.text("X") == "fact main 10 20 local last second variable override"
    assert str(config.origin("X")) == "the command line"


def test_a_missing_local_file_is_an_error_unless_excused(write):
    with pytest.raises(MinipoolError, match=r"main:1: cannot read .*absent"):
        load_config([write("main", "LOCAL_CONFIG_FILE = absent")])
    excused = write("main", "LOCAL_CONFIG_FILE = absent\nREQUIRE_LOCAL_CONFIG_FILE = false")
    assert unused_lines(load_config([excused])) == []


def test_the_host_is_detected_and_may_be_replaced():
    assert load_config([]).integer("MEMORY") > 0
    assert load_config([], facts={"DETECTED_CPUS": "99"}).integer("NUM_CPUS") == 99


def test_a_snapshot_keeps_meaning_and_origins(write, tmp_path, monkeypatch):
    monkeypatch.setenv("SITE", "a,$(b)")
    source = write(
        "main",
        "Top = 999999999\nRANK = $RANDOM_INTEGER(0, Top)\nCRIU = $ENV(SITE)/$(X)\nX = x.y\n"
        "X = $Fn(X)\nSTARTD.X = z\nSTRAT = 1\nwarning : look\nuse POLICY : Desktop\n",
    )
    config, path = load_config([source]), tmp_path / "new" / "snapshot"
    stamp = save_snapshot(config, path)
    monkeypatch.delenv("SITE")
    source.unlink()
    tool, startd = load_snapshot(path), load_snapshot(path, "STARTD")
    assert (tool.text("CRIU"), startd.text("CRIU")) == ("a,$(b)/x", "a,$(b)/z")
    assert tool.text("RANK") == startd.text("RANK")
    assert (tool.origin("CRIU"), tool.defined()) == ((str(source), 3), config.defined())
    assert [note.code for note in unused_lines(tool)] == ["warning", "typo"]
    assert tool.stamp == stamp != save_snapshot(config, path)


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format": 99}', "newer"), ('{"format": 1}', "damaged")]
)
def test_a_bad_snapshot_is_refused(write, text, cause):
    with pytest.raises(MinipoolError, match=cause):
        load_snapshot(write("snapshot", text))


def test_loading_imports_nothing_heavy():
    program = (
        "import sys; from minipool.languages.config.loading import load_config; load_config([]);"
        "print({'psutil', 'socket', 'subprocess', 'minipool.languages.classad'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def run(*arguments):
    return CliRunner().invoke(config_command, list(map(str, arguments)))


def test_get(write):
    path = write("main", "\nA = 2 * $(MINUTE)\nEMPTY =")
    assert run("get", "a", "START", "--file", path).stdout == "2 * 60\nTrue\n"
    as_json = run("get", "a", "EMPTY", "none", "--file", path, "--json")
    assert json.loads(as_json.stdout) == {"a": "2 * 60", "EMPTY": None, "none": None}
    assert f"{path}:2" in run("get", "A", "--file", path, "--verbose").stdout
    assert "not set, or empty: none" in str(run("get", "none", "--file", path).exception)


def test_get_reads_the_pools_snapshot(write, tmp_path, monkeypatch):
    from minipool.system.home import Home

    monkeypatch.setenv("MINIPOOL_HOME", str(tmp_path / "home"))
    save_snapshot(load_config([write("main", "A = 1")]), Home.locate().config_snapshot())
    assert run("get", "A").stdout == "1\n"


def test_check(write):
    result = run("check", "--file", write("main", "STRAT = true"))
    assert (result.exit_code, "did you mean START?" in result.stderr) == (0, True)
    assert "main:1: START" in str(run("check", "--file", write("main", "START = (")).exception)
