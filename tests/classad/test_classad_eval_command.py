"""`minipool eval`."""

import json

from click.testing import CliRunner

from minipool.cli.evaluate import evaluate
from minipool.errors import MinipoolError


def run(*arguments, stdin=None):
    return CliRunner().invoke(evaluate, [str(argument) for argument in arguments], input=stdin)


def answers(*arguments, stdin=None):
    result = run(*arguments, "--json", stdin=stdin)
    assert result.exit_code == 0
    return [(answer["type"], answer["value"]) for answer in json.loads(result.stdout)]


def test_json_has_every_type():
    *values, (kind, message) = answers(
        "x", "1/0", "true", "-3", "-hours ?: 1.5", '"é"', "{1, x, error}", "[a = 1; b = a]", "1 +"
    )
    assert values == [
        ("undefined", None),
        ("error", None),
        ("boolean", True),
        ("integer", -3),
        ("real", -1.5),
        ("string", "é"),
        ("list", [1, None, {"expr": "error"}]),
        ("classad", {"a": 1, "b": {"expr": "a"}}),
    ]
    assert kind == "syntax"
    assert "column 4" in message


def test_json_stays_valid_for_values_that_it_lacks():
    assert answers('real("nan")', "absTime(5, 0)", 'relTime("1:05")') == [
        ("real", {"expr": 'real("NaN")'}),
        ("integer", 5),
        ("real", 65.0),
    ]


def test_each_line_of_stdin_is_an_expression():
    lines = b'\xef\xbb\xbf1 + 1\r\n\r\n"a\\tb"\n2 * 3'
    assert answers(stdin=lines) == [("integer", 2), ("string", "a\tb"), ("integer", 6)]


def test_my_and_target_come_from_files(tmp_path):
    job, slot = tmp_path / "my job.ad", tmp_path / "slot.ad"
    job.write_bytes(b"# caf\xe9\r\nNeed = 2\r\nRequirements = Cpus >= Need\r\n")
    slot.write_text("[ Cpus = 4; Spare = Cpus - TARGET.Need ]")
    result = run("--my", job, "--target", slot, "Requirements", "TARGET.Spare", "MY.Cpus")
    assert result.stdout == "true\n2\nundefined\n"


def test_without_json_a_syntax_error_fails_the_command():
    result = run("1 +", "2")
    assert (result.exit_code, result.stdout) == (1, "2\n")
    assert "expected a value" in result.stderr


def test_a_mistyped_option_is_not_an_expression():
    assert run("--jsno", "1").exit_code == 2


def test_a_bad_ad_names_its_file_and_line(tmp_path):
    (tmp_path / "bad.ad").write_text("A = 1\nB = \u201cx\u201d\n", encoding="utf-8")
    error = run("--my", tmp_path / "bad.ad", "A").exception
    assert isinstance(error, MinipoolError)
    assert "bad.ad:2:" in str(error)
    assert "typographic" in str(error)
