"""The language by example, where the oracle cannot judge: text, errors and listed differences."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minipool.languages.classad import (
    ERROR,
    UNDEFINED,
    ClassAd,
    Expr,
    ParseError,
    ambient,
    from_old_syntax,
    is_true,
    nodes,
    parse,
    parse_ad,
    quote,
    unparse,
)
from tests.classad.generator import MY, TARGET, Generator

SEEDED = settings(derandomize=True, deadline=None, max_examples=200)


def shown(text):
    return unparse(parse(text).evaluate())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("undefined && false", "false"),
        ("undefined || false", "undefined"),
        ("true == 1", "true"),
        ("true is 1", "false"),
        ("-7 / 2", "-3"),
        ("-7 % 2", "-1"),
        ("9223372036854775807 + 1", "-9223372036854775808"),
        ("2 * undefined ?: 3", "6"),
        ('"a" /* joined */ "b" // to the end', '"ab"'),
        (r'size("\303\251")', "2"),
        ("[a = b; b = a].a", "undefined"),
        ("{[a = 1], [a = 2]}.a", "{ 1, 2 }"),
        ("[a = 1; b = [a = 2; c = parent.a + a]].b.c", "3"),
        ("size(1, 2)", "error"),
        ("[a = x && TARGET.y && c; c = w; b = unresolved(a)].b", '"w,x,y"'),
        ('[a = OpSysName; b = unresolved(a, "^opsys.+")].b', "true"),
        ("string([zz = 1.5; c = {1, 2}])", '"[ c = { 1,2 }; zz = 1.500000000000000E+00 ]"'),
        ('absTime("2020-01-02T03:04:05+01:00") - absTime("20200102T020400Z")', "relTime(5.0)"),
        ('absTime(0, 3600) + relTime("1+02:03:04")', 'absTime("1970-01-02T03:03:04+01:00")'),
        ('string(relTime("1d 2h 3m 4s") * 2)', '"2+04:06:08"'),
        ("splitTime(absTime(86400, 0)).Day", "2"),
        ("getDayOfWeek(absTime(0, 0))", "4"),
    ],
)
def test_values(text, expected):
    assert shown(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0x10", "16"),
        ("undefined ?: !false", "true"),
        ("pow(-2, 7)", "-128"),
        ("quantize(-4, 4)", "-4"),
        ('stringListMax("-1,-2")', "-1"),
        ('substr("abc", 4294967297)', '""'),
        ("{1, 2}[4294967297]", "error"),
        ('substr("é", 1)', '"\ufffd"'),
        ("string({1 + 1})", '"{ 2 }"'),
        (r'replaceAll("\\s*", "a b", "")', '"ab"'),
        ("[l = {[p = 3], [p = 1]}; r = evalInEachContext(p, l)].r", "{ 3, 1 }"),
        ('isRelTime(relTime("5"))', "true"),
        ('regexp("a", "A", "I")', "true"),
        ("random(0)", "error"),
    ],
)
def test_listed_differences_from_htcondor(text, expected):
    assert shown(text) == expected


@pytest.mark.parametrize(
    ("text", "cause", "column"),
    [
        ("", "empty", 1),
        ("Memory >", "expected a value", 9),
        ("Arch = 1", "write ==", 6),
        ("(1 + 2", "expected ')'", 7),
        ('a == "open', "never closed", 6),
        ("a == \u201cx\u201d", "typographic", 6),
        ('a == "x\u201d', "typographic", 8),
        ("a ==\u00a01", "no-break space", 5),
        ("Memory > 2GB", "no units", 10),
        ("9223372036854775808", "64 bits", 1),
        ("9" * 5000, "64 bits", 1),
        (r'"\0"', "NUL", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_syntax_error_names_its_cause_and_column(text, cause, column):
    with pytest.raises(ParseError) as raised:
        parse(text)
    assert cause in str(raised.value)
    assert raised.value.column == column


@SEEDED
@given(st.randoms(use_true_random=True))
def test_canonical_text_parses_to_the_same_meaning(rng):
    expr = parse(Generator(rng).expression())
    again = parse(str(expr))
    ads = parse_ad(MY), parse_ad(TARGET)
    assert str(again) == str(expr)
    assert unparse(again.evaluate(*ads)) == unparse(expr.evaluate(*ads))


@SEEDED
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_a_quoted_string_stays_one_string(text):
    assert parse(quote(text)).evaluate() == text


@SEEDED
@given(st.text("ax01e.\"'\\()[]{}?:;,=!&|<+-*/ \né", max_size=12))
def test_any_text_gives_a_value_or_a_parse_error(text):
    try:
        expr = parse(text)
    except ParseError as error:
        assert 0 <= error.offset <= len(text)
    else:
        assert shown(str(expr)) == unparse(expr.evaluate())


def test_a_built_tree_gets_the_parentheses_it_needs():
    tree = nodes.Logical("&&", (parse("a || b").tree, nodes.Unary("!", parse("c < 1").tree)))
    assert str(Expr(tree)) == "(a || b) && !(c < 1)"


@pytest.mark.parametrize(
    ("text", "expected"),
    [(r'"^n\d+"', r"^n\d+"), (r'"say \"hi\""', 'say "hi"'), (r'"C:\tmp\" ', "C:\\tmp\\")],
)
def test_the_old_syntax_keeps_backslashes(text, expected):
    assert parse(from_old_syntax(text)).evaluate() == expected


def test_is_true():
    assert all(map(is_true, [True, 2, -0.5]))
    assert not any(map(is_true, [False, 0, 0.0, "true", [1], UNDEFINED, ERROR, ClassAd()]))


def test_references():
    expr = parse("MY.A + target.B + other.C + f(D)")
    assert expr.references == {("my", "a"), ("target", "b"), ("target", "c"), (None, "d")}
    assert not expr.volatile


@pytest.mark.parametrize(
    "text", ["time()", "MY.CurrentTime", "random(3)", 'eval("x")', "formatTime()", 'TARGET["x"]']
)
def test_volatile(text):
    assert parse(f"1 + {text}").volatile


def test_the_clock_and_randomness_can_be_replaced():
    expr = parse("{time(), CurrentTime, TARGET.CurrentTime, random(1000000)}")
    with ambient.replaced(lambda: 12.9, random.Random(1)):
        assert expr.evaluate(None, ClassAd()) == [12, 12, 12, random.Random(1).randrange(1000000)]
    assert parse("time()").evaluate() > 1_700_000_000


def test_a_random_attribute_is_drawn_at_each_use():
    with ambient.replaced(lambda: 0, random.Random(1)):
        assert shown("[r = random(); same = r == r].same") == "false"
