import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minipool.errors import MinipoolError
from minipool.languages.submit.description import from_mapping
from minipool.languages.submit.preview import preview
from minipool.protocol.job_ad.arguments import job_arguments, join_arguments
from minipool.protocol.job_ad.environment import job_environment, join_environment
from tests.submit.helpers import ENVIRON, arguments, build, warnings

PIECES = [*" \t\n\r'\"\\$()#;=a\xa0\u2028é", "$$(", "$(Process)", "$ENV(HOME)", "''"]
awkward = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
names = awkward.filter(lambda name: name and "=" not in name)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(awkward, max_size=4), st.dictionaries(names, awkward, max_size=3))
def test_any_words_reach_the_job_unchanged(words, variables):
    ad = {"Arguments": join_arguments(words), "Environment": join_environment(variables)}
    assert (job_arguments(ad), job_environment(ad)) == (words, variables)
    assert "$$(" not in ad["Arguments"] + ad["Environment"]
    commands = {"executable": "/bin/echo", "arguments": words, "environment": variables}
    [job] = preview(from_mapping(commands).build(1, cwd="/", environ=ENVIRON))
    assert (job["args"], job["env"]) == (words, variables)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a  b\tc", ["a", "b", "c"]),
        (r"'a b' \"c\" d\e", ["'a", "b'", '"c"', r"d\e"]),
        ("\"one \"\"two\"\" 'spacey ''quoted'' word'\"", ["one", '"two"', "spacey 'quoted' word"]),
        ("\"'' x'y z'w\"", ["", "xy zw"]),
        ('""', []),
        ("a\xa0b", ["a\xa0b"]),
        ("$$(Cpus) $$([$(Process)+1])", ["$$(Cpus)", "$$([0+1])"]),
    ],
)
def test_both_argument_syntaxes(text, words):
    assert arguments(f"arguments = {text}") == [words]


@pytest.mark.parametrize("text", ['a "b c"', '"a" "b"', '"a b" c', '"it\'s"', '"'])
def test_bad_quoting_names_the_line(text):
    with pytest.raises(MinipoolError, match=r"job.sub:2: arguments: .*quote"):
        build(f"arguments = {text}")


@pytest.mark.parametrize("items", ['"a"\n"\n"b""', '"a"\n"b\'"'])
def test_bad_quoting_in_one_item_names_its_job(items):
    with pytest.raises(MinipoolError, match="arguments of job 1"):
        build(f"queue arguments from (\n{items}\n)")


def test_a_lone_quote_is_refused_even_where_the_quotes_of_a_sweep_add_up():
    with pytest.raises(MinipoolError, match="arguments of job 0"):
        build('queue arguments from (\n"\n"a"b"\n)')


def test_each_job_keeps_its_own_syntax():
    lines = "arguments = \"'a b'\"\nqueue\narguments = c d\nqueue\narguments =\nqueue"
    assert arguments(lines) == [["a b"], ["c", "d"], []]
    assert arguments('arguments = "x $(Process)"\nqueue 2') == [["x", "0"], ["x", "1"]]


def test_shell_runs_the_line_as_written():
    [job] = preview(build('shell = echo "it\'s" $HOME | wc # count'))
    assert (job["ad"]["Cmd"], job["ad"]["TransferExecutable"]) == ("/bin/sh", False)
    assert job["args"] == ["-c", 'echo "it\'s" $HOME | wc # count']
    with pytest.raises(MinipoolError, match="`arguments` cannot be given too"):
        build("shell = ls\narguments = -l")


@pytest.mark.parametrize(
    ("lines", "variables"),
    [
        ("environment = A=1; B=x y;", {"A": "1", "B": "x y"}),
        ("environment = |A=1;2|B=3", {"A": "1;2", "B": "3"}),
        (
            'environment = "A=\'x y\' B=""q"" C= D=a=b"',
            {"A": "x y", "B": '"q"', "C": "", "D": "a=b"},
        ),
        ("getenv = true", ENVIRON),
        ("getenv = false", {}),
        ("getenv = home, P*", {"HOME": "/home/u", "PATH": "/usr/bin:/bin"}),
        ("getenv = !PATH !HOME", {"USER": "u"}),
        ('getenv = yes\nenvironment = "HOME=/x"', ENVIRON | {"HOME": "/x"}),
    ],
)
def test_environment(lines, variables):
    assert preview(build(lines))[0]["env"] == variables


def test_a_copied_environment_is_kept_once_for_a_sweep():
    cluster = build("getenv = true\nenvironment = HOME=/$(Process)\nqueue 2")
    assert cluster.columns["Environment"] == ["HOME=/0", "HOME=/1"]
    assert job_environment(cluster.job(1)) == ENVIRON | {"HOME": "/1"}


def test_text_that_cannot_travel():
    environ = {"GOOD": "1", "BAD": "\udcff"}
    assert preview(build("getenv = true", environ=environ))[0]["env"] == {"GOOD": "1"}
    assert "'BAD' is not UTF-8" in warnings("getenv = true", environ=environ)
    with pytest.raises(MinipoolError, match="not UTF-8"):
        build("arguments = $ENV(BAD)", environ=environ)
    with pytest.raises(MinipoolError, match="'A' is not NAME=value"):
        build('environment = "A"')
