"""A runaway expression ends as an error; a long honest one works."""

import pytest

from minipool.languages.classad import ERROR, ClassAd, ParseError, parse, to_plain
from minipool.languages.classad.limits import MAX_DEPTH, MAX_REFERENCE_DEPTH, MAX_TEXT, MAX_TOKENS


def tower(base, step, height):
    """The value at the top of attributes that each apply `step` to the one below, written @."""
    ad = ClassAd({"A0": to_plain(base)})
    for level in range(height):
        ad[f"A{level + 1}"] = to_plain(step.replace("@", f"A{level}"))
    return ad.evaluate(f"A{height}")


def test_an_attribute_is_computed_once_however_often_it_is_used():
    assert tower("1", "@ + @", 60) == 2**60


@pytest.mark.parametrize(
    ("base", "step"),
    [
        ("random(2)", "@ + @"),
        ("A60", "@ + @"),
        ('"x"', "strcat(@, @)"),
        ('"xx"', "join(@, @, @, @)"),
        ('"abcd"', 'replaceAll(".", @, @)'),
        ("1", "{@, @}"),
        ('"x"', "string({@, @})"),
        ("random(2)", "isError(@) + isError(@)"),
    ],
)
def test_exponential_growth_is_error(base, step):
    assert tower(base, step, 60) is ERROR


def test_the_depth_of_references():
    assert tower("0", "@ + 1", MAX_REFERENCE_DEPTH) == MAX_REFERENCE_DEPTH
    assert tower("0", "@ + 1", MAX_REFERENCE_DEPTH + 2) is ERROR


@pytest.mark.parametrize(
    "text",
    [
        f'regexp("(a|aa)+$", "{"a" * 60}b")',
        'regexp("(((a{999}){999}){999})", "a")',
        'regexp("(((a{999}(?#x)){999}(?#())(?#y){999})", "a")',
        'formatTime(0, "%999999999Y")',
        '[s = "eval(s) + eval(s)"; a = eval(s)].a',
        f'[big = [s = "{"x" * 100_000}"]; a = string({{{"big, " * 100} 1}})].a',
    ],
    ids=lambda text: text[:30],
)
def test_a_runaway_call_is_error(text):
    assert parse(text).evaluate() is ERROR


def test_a_pattern_that_ran_away_still_answers_easy_questions():
    expr = parse('regexp("(b|bb)+$", Name)')
    assert expr.evaluate(ClassAd({"Name": "b" * 60 + "c"})) is ERROR
    assert expr.evaluate(ClassAd({"Name": "abb"})) is True


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(" * 100_000, "nested"),
        ("{" * 100_000, "nested"),
        ("[a = " * 10_000, "nested"),
        ("!" * 10_000 + "a", "nested"),
        ("a" + ".b" * 10_000, "nested"),
        ("a ? " * 10_000, "nested"),
        ("a ?: " * 10_000, "nested"),
        ("1+" * MAX_TOKENS + "1", "tokens"),
        (" " * MAX_TEXT + "1", "characters"),
    ],
    ids=lambda text: text[:8],
)
def test_text_past_a_limit_is_refused(text, cause):
    with pytest.raises(ParseError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" || ".join(f'(Name == "n{number}")' for number in range(3000)), True),
        (" + ".join(["1"] * 3000), 3000),
        ("".join(f'Name == "n{number}" ? {number} : ' for number in range(3000)) + "0", 2999),
        (f'regexp("^({"|".join(f"n{number}" for number in range(3000))})$", Name)', True),
        ("ifThenElse(false, 0, " * MAX_DEPTH + "1" + ")" * MAX_DEPTH, 1),
        ("(" * MAX_DEPTH + "1" + ")" * MAX_DEPTH, 1),
    ],
    ids=lambda value: str(value)[:12],
)
def test_long_real_expressions_work(text, expected):
    assert parse(str(parse(text))).evaluate(ClassAd({"Name": "n2999"})) == expected
