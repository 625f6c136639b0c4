import shlex
import sys

import pytest

from minipool.languages.macros import MacroError, MacroTable, Origin
from minipool.languages.macros.limits import MAX_FILE_BYTES
from minipool.languages.macros.reader import Reader
from minipool.languages.macros.sources import command_text, file_text


def read(source, **options):
    table = MacroTable()
    text, name = (source, "f") if isinstance(source, str) else (file_text(source), str(source))
    for statement in Reader(table, **options).read_text(text, name):
        raise statement.not_understood()
    return {macro.name: macro.raw for macro in table}


@pytest.mark.parametrize(
    "data",
    [
        b"a = caf\xc3\xa9 \\\n  x\nb = 2\n",
        b"\xef\xbb\xbfa = caf\xc3\xa9 \\\r\n  x\r\nb = 2",
        b"a = caf\xc3\xa9 \\\r  x\rb = 2\r",
        b"# caf\xe9\n\n\ta\t=\tcaf\xc3\xa9 \\ \t\n\tx\t\n[part]\n\xef\xbb\xbfb=2",
    ],
)
def test_files_as_people_save_them(tmp_path, data):
    (tmp_path / "é f").write_bytes(data)
    assert read(tmp_path / "é f") == {"a": "café x", "b": "2"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"a = 1\nb = caf\xe9", ":2: this line is not UTF-8"), ("a = 1".encode("utf-16"), "UTF-16")],
)
def test_other_encodings_are_named(tmp_path, data, cause):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(MacroError, match=cause):
        read(tmp_path / "f")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = 1 # kept", {"a": "1 # kept"}),
        ("# comment \\\na = 1", {"a": "1"}),
        ("a = x \\\n# y \\\n z", {"a": "x z"}),
        ("a = x \\\n# y\n z == 1", {"a": "x z == 1"}),
        ("a = x \\\n# y\nb = 1", {"a": "x", "b": "1"}),
        ("a = x \\\n\nb = 1", {"a": "x", "b": "1"}),
        ("a @=end\n  if x\n # c\n  y\n@end \nb = 1", {"a": "if x\ny", "b": "1"}),
        ("if false\na @=end\nendif\n@end\nendif", {}),
        ("error = e.txt\nuse = 1\ninclude = a:b", {"error": "e.txt", "use": "1", "include": "a:b"}),
        ("n = 2\nslot_$(n) = x", {"n": "2", "slot_2": "x"}),
        ("if no\na=1\nelif yes\na=2\nelif yes\na=3\nelse\na=4\nendif", {"a": "2"}),
        ("IF 0\nif nonsense\nerror : no\nelse\na=1\nendif\nELSE\nb=1\nENDIF", {"b": "1"}),
    ],
)
def test_lines(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("defined one", True),
        ("defined empty", False),
        ("! defined missing", True),
        ("defined $(missing)", False),
        ("defined $(one)", True),
        ("$(missing)", False),
        ("!$(one)", False),
        ("version >= 8.1.6", True),
        ("version < 9", False),
        ("$(one) + 1 == 2", True),
    ],
)
def test_conditions(condition, expected):
    assert ("yes" in read(f"one = 1\nempty =\nif {condition}\nyes = 1\nendif")) is expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nif true\n", "f:2: this `if` has no `endif`"),
        ("endif", "f:1: `endif` has no `if`"),
        ("if true\nelse\nelse\nendif", "f:3: `else` comes after"),
        ("if maybe\nendif", "f:1: the condition 'maybe' is neither"),
        ("if true\n" * 65, "f:65: .* more than 64"),
        ("a @=end\nx", "f:1: this block never ends"),
        ("a = 1\nerror : a is $(a)", "f:2: a is 1"),
        ("request-memory = 1", "f:1: .*'request-memory' is not a name"),
        ("a += 1", r"f:1: .*a = \$\(a\)"),
        ("+Attr = 1", "f:1: cannot understand"),
        ("a = 1\n&& b", "f:2: .*backslash"),
        ("include : no such file", "f:1: cannot read no such file"),
        ("include command : no-such-program", "f:1: the command 'no-such-program' failed"),
        ("use ROLE : Submit", "f:1: there is no template"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(MacroError, match=message):
        read(text)


def test_statements_arrive_between_assignments_and_may_take_lines():
    table = MacroTable()
    text = "+Size = 1\nqueue x from (\n a = b\n)\nmy.size = 2\nqueue"
    statements = Reader(table, job_attributes=True).read_text(text, "f")
    first = next(statements)
    assert (first.text, first.origin, table.value("MY.Size")) == ("queue x from (", ("f", 2), "1")
    assert [next(first.following), next(first.following)] == [(" a = b", ("f", 3)), (")", ("f", 4))]
    assert (next(statements).origin.line, table.value("MY.Size")) == (6, "2")
    assert "a" not in table


def test_includes_are_found_beside_their_file_and_keep_their_origin(tmp_path):
    (tmp_path / "main").write_text("n = part\ninclude : $(n) 1\ninclude ifexist : none\n")
    (tmp_path / "part 1").write_text("\na = 1\nwarning : look\n")
    table, warnings = MacroTable(), []
    reader = Reader(table, on_warning=lambda *w: warnings.append(w))
    list(reader.read_text(file_text(tmp_path / "main"), str(tmp_path / "main")))
    assert table.get("a").origin == Origin(str(tmp_path / "part 1"), 2)
    assert warnings == [("look", Origin(str(tmp_path / "part 1"), 3))]


def test_a_command_is_included_without_a_shell_and_may_be_cached(tmp_path):
    command = shlex.join([sys.executable, "-Sc", "import sys; print('a =', sys.argv[1])"])
    assert read(f"include : {command} *;x |") == {"a": "*;x"}
    assert read(f"include command into {tmp_path}/cache : {command} 1") == {"a": "1"}
    assert read(f"include command into {tmp_path}/cache : {command} 2") == {"a": "1"}


def test_a_command_runs_in_the_folder_given(tmp_path):
    (tmp_path / "only").touch()
    assert command_text("ls", cwd=str(tmp_path)) == "only\n"


def test_include_limits(tmp_path):
    (tmp_path / "loop").write_text("include : loop")
    with pytest.raises(MacroError, match="include itself"):
        read(tmp_path / "loop")
    for level in range(15):
        (tmp_path / f"f{level}").write_text(f"include ifexist : f{level + 1}\n" * 5)
    with pytest.raises(MacroError, match="more than 2,000 includes"):
        read(tmp_path / "f0")


def test_a_huge_file_is_refused(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(MacroError, match="larger than the limit"):
        read(tmp_path / "huge")


def test_templates_take_arguments():
    def use(category, name):
        return f"{category}_{name} = $(0#)|$(1)|$(2?)|$(2+)|$(4:none)"

    assert read("use X : A(p, f(1,2), r), B", use=use) == {
        "X_A": "3|p|1|f(1,2),r|none",
        "X_B": "0||0||none",
    }
