"""Ads: their names, their parents, their plain form and their text."""

import enum
import json

import pytest

from minipool.languages.classad import (
    ERROR,
    UNDEFINED,
    ClassAd,
    ParseError,
    format_ad,
    parse,
    parse_ad,
    to_plain,
    unparse_plain,
    value_to_plain,
)


def test_names_ignore_case_and_keep_their_spelling():
    ad = ClassAd({"RequestCpus": 1})
    ad["REQUESTCPUS"] = 2
    assert "requestcpus" in ad
    assert ad.to_plain() == {"RequestCpus": 2}
    del ad["requestCpus"]
    assert ad.get("RequestCpus", "gone") == "gone"
    assert ad.evaluate("RequestCpus") is UNDEFINED


def test_a_parents_expression_reads_the_childs_attributes():
    cluster = ClassAd({"ProcId": 0, "Seed": {"expr": "ProcId * 10"}})
    job = ClassAd({"ProcId": 3}, cluster)
    assert (job.evaluate("Seed"), cluster.evaluate("Seed")) == (30, 0)
    assert job.to_plain() == {"ProcId": 3, "Seed": {"expr": "ProcId * 10"}}
    cluster.update({"seed": {"expr": "ProcId + 1"}})
    assert job.evaluate("Seed") == 4


def test_undefined_in_the_child_hides_the_parent_and_the_target():
    job = ClassAd({"A": None, "B": {"expr": "A"}}, ClassAd({"A": 1}))
    assert job.evaluate("B", ClassAd({"A": 2})) is UNDEFINED


@pytest.mark.parametrize("plain", [{"expr": "1 +"}, {"expr": 5}, {"other": "x"}, b"bytes"])
def test_a_malformed_attribute_is_error(plain):
    assert ClassAd({"A": plain}).evaluate("A") is ERROR


def test_members_of_an_enum_count_as_their_values():
    status, state = enum.IntEnum("Status", "IDLE"), enum.StrEnum("State", "busy")
    ad = ClassAd({"Status": status.IDLE, "State": state.busy})
    assert parse('Status is 1 && State is "busy"').evaluate(ad) is True


def test_typed_helpers_fall_back_to_the_default():
    ad = ClassAd({"R": 2.9, "S": "x", "B": True, "N": {"expr": 'real("nan")'}})
    assert [ad.integer(name, -1) for name in "RSBNZ"] == [2, -1, 1, -1, -1]
    assert [ad.real(name, -1.0) for name in "RSBNZ"] == [2.9, -1.0, 1.0, -1.0, -1.0]
    assert [ad.string(name, "?") for name in "RSZ"] == ["?", "x", "?"]
    assert [ad.boolean(name) for name in "RSBZ"] == [True, False, True, False]


def test_dependencies_are_transitive_and_survive_cycles():
    cluster = ClassAd(
        {"Want": to_plain("Base + TARGET.Cpus + Requirements"), "Now": to_plain("time()")}
    )
    job = ClassAd({"Requirements": to_plain("Memory > Want && MY.Gone"), "Base": 1}, cluster)
    found = job.dependencies(["Requirements"])
    assert found.own == {"requirements", "memory", "want", "gone", "base"}
    assert found.other == {"memory", "cpus"}
    assert not found.volatile
    assert job.dependencies(["now"]).volatile


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("-5", -5),
        ("-2.5", -2.5),
        ("TRUE", True),
        ("undefined", None),
        (r'"a\"b"', 'a"b'),
        ('{1, {"a"}, undefined}', [1, ["a"], None]),
        (" a+1 ", {"expr": "a+1"}),
        ("error", {"expr": "error"}),
        ("1e999", {"expr": "1e999"}),
        ("{1, error}", {"expr": "{1, error}"}),
        ("[a = 1]", {"expr": "[a = 1]"}),
    ],
)
def test_the_plain_form(text, plain):
    assert json.dumps(to_plain(text)) == json.dumps(plain)
    assert to_plain(unparse_plain(plain)) == plain


def test_values_that_json_lacks_become_expressions():
    value = parse('{real("-inf"), [a = b + 1], error}').evaluate()
    assert value_to_plain(value) == {"expr": '{ real("-INF"), [ a = b + 1 ], error }'}


@pytest.mark.parametrize(
    "text",
    [
        'Cpus = 4\nDir = "a\\b"\nBig = Cpus > 2\n',
        '\ufeff# a slot\r\n\r\n\tCpus\t=4 \r\nDir="a\\b"\r\n\r\nBig = Cpus > 2',
        '// a slot\n[\n  Cpus = 4;\n  # note\n  Dir = "a\\\\b";\n  Big = Cpus\n > 2;\n]\n',
    ],
)
def test_both_syntaxes_as_people_save_them(text):
    assert parse_ad(text).to_plain() == {"Cpus": 4, "Dir": "a\\b", "Big": {"expr": "Cpus > 2"}}


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ("A = 1\nB == 2", "expected Name = value", 2),
        ("A\u00a0= 1", "xa0", 1),
        ("A = 1\n\nB = 2 +", "expected a value", 3),
        ("A = 1\n\nA = 2", "second ad", 3),
        ("[ A = 1\n B = 2 ]", "expected ';'", 2),
        ("A = 1\n".encode("utf-16").decode(errors="replace"), "UTF-8", 1),
    ],
)
def test_a_bad_ad_names_the_cause_and_line(text, cause, line):
    with pytest.raises(ParseError, match=cause) as raised:
        parse_ad(text)
    assert raised.value.line == line


def test_formatted_ads_read_back():
    plain = {"A": 'x\\"y\\', "B": [1, 2.0, None], "C": {"expr": r'regexp("\\d", A)'}}
    assert parse_ad(format_ad(plain)).to_plain() == plain
