import pytest

from minipool.languages.macros import MacroError, MacroTable, Origin
from minipool.languages.macros.reader import Reader

DEFINITIONS = """
path = /a/b/c/d.tar.gz
seven = 7
sum = 3*4+0.7
fruits = apple, pear ,fig
greeting = "hi there"
empty =
value_7 = nested
"""


def table_of(text, **options):
    table = MacroTable(**options)
    assert list(Reader(table).read_text(text, "f")) == []
    return table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$(SEVEN)$(missing)", "7"),
        ("$(missing:a b,c) $(empty:x) $(seven:x)", "a b,c x 7"),
        ("$(missing:$(other:f(1)))", "f(1)"),
        ("$(value_$(seven))", "nested"),
        ("$(DOLLAR)(seven)", "$(seven)"),
        ("$$(Cpus) $$(A:$(seven)) $$([$(seven)+1])", "$$(Cpus) $$(A:7) $$([7+1])"),
        ("$HOME ${x} $(ls $(seven)) $int(seven) $(open", "$HOME ${x} $(ls 7) $int(seven) $(open"),
        ("$ENV(HOME) $ENV(NONE) $ENV(NONE:a:b)", "/home/$(seven) UNDEFINED a:b"),
        ("$INT(sum) $INT(seven,%03d) $INT($(seven)+1) $INT(-2.7) $INT(true)", "12 007 8 -2 1"),
        ("$INT(max({1,2}),%ld%%)", "2%"),
        ("$REAL(sum) $REAL(seven) $REAL(sum,%.2f)", "12.7 7 12.70"),
        ("$STRING(greeting)|$STRING(path)|$STRING(seven,%3s)", "hi there|/a/b/c/d.tar.gz|  7"),
        ('$EVAL(strcat("a,", 1)) $EVAL(1 == 1) $EVAL(nothing)', "a,1 true undefined"),
        ("$CHOICE(1, fruits) $CHOICE(1+1, x, y, z)", "pear z"),
        ("$SUBSTR(path,-2) $SUBSTR(path,1,3) $SUBSTR(path,seven,-3)", "gz a/b d.tar"),
        ("$SUBSTR(missing,1)$SUBSTR(path,100)", ""),
        ("$DIRNAME(path) $BASENAME(path) $BASENAME(path,.tar.gz)", "/a/b/c/ d.tar.gz d"),
        ("$Fp(path) $Fd(path) $Fddb(path) $Fn(path) $Fxb(path)", "/a/b/c/ c/ b/c d.tar gz"),
        ("$Fqnx(path) $Fqan(path) $Fwp(path)", "\"d.tar.gz\" 'd.tar' \\a\\b\\c\\"),
        ("$Ff(x/y.c) $Ff(path) $Fu(a\\b)", "/work dir/x/y.c /a/b/c/d.tar.gz a/b"),
    ],
)
def test_expansion(text, expected):
    table = table_of(DEFINITIONS, environ={"HOME": "/home/$(seven)"}, cwd="/work dir")
    assert table.expand(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("$INT(fruits)", "not a valid expression"),
        ("$INT(missing)", "does not evaluate to a number"),
        ("$INT(1,%s)", "needs exactly one of"),
        ("$INT(1,%d%d)", "needs exactly one of"),
        ("$INT(1,%999999999d)", "needs exactly one of"),
        ("$CHOICE(3, fruits)", "items 0 to 2"),
        ("$CHOICE(3)", "too few arguments"),
        ("$RANDOM_INTEGER(5, 1)", "min <= max"),
    ],
)
def test_a_bad_call_names_its_line(text, cause):
    with pytest.raises(MacroError, match=f"^job.sub:3: .*{cause}"):
        table_of(DEFINITIONS).expand(text, Origin("job.sub", 3))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = 1\na = $(A) 2\na = $(a) $(b)\nb = late", "1 2 late"),
        ("a = $(a:first) x", "first x"),
        ("a = $(a), x", ", x"),
        ("a = /x/y.z\na = $Fn(a)\na = $SUBSTR(a,0)$(a)", "yy"),
        ("a = 1\na = $$(a) $(ab) $(b:$(a))", "$$(a)  1"),
    ],
)
def test_self_reference_takes_the_previous_value(text, expected):
    table = table_of(text)
    assert table.value("a") == expected
    assert {macro.name for macro in table} <= {"a", "b"}


def test_a_prefix_hides_the_plain_name_and_may_build_on_it():
    text = "x = 1\nSTARTD.x = $(x) 2\ny = $(x)"
    assert table_of(text, prefix="STARTD").value("y") == "1 2"
    assert table_of(text, prefix="SCHEDD").value("y") == "1"


def test_a_cycle_is_spelt_out():
    with pytest.raises(MacroError, match=r"f:3: .*circle: b -> c -> b"):
        table_of("a = $(b)\nb = $(c)\nc = $(b)").value("a")


def test_use_and_undefined_names_are_tracked():
    heard = []
    table = table_of(
        "a = $(b)\nb = $(typo) $(fine:1)\nspare = 1\nif $(flag)\nendif",
        on_undefined=lambda *call: heard.append(call),
    )
    table.value("a")
    assert heard == [("typo", Origin("f", 2))]
    assert [macro.name for macro in table if not macro.used] == ["spare"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("100%.$(Process).txt", ["100%.0.txt", "100%.1.txt", "100%.2.txt"]),
        ("$INT(Process,%02d)$Fn(Item)", ["00a", "01", "02run2"]),
        ("$(Item:none)", ["x/a.c", "none", "run2"]),
        ("$(name_$(Process):other)", ["zero", "one of 1", "other"]),
        ("$(again_$(Process))", ["", "one of 1", ""]),
    ],
)
def test_a_column_agrees_with_its_jobs(text, expected):
    table = table_of("name_0 = zero\nname_1 = one of $(Process)\nagain_1 = $(name_$(Process))")
    template = table.compile(text, live={"process", "item"})
    table.set("name_0", "too late")
    items = ["x/a.c", "", "run$(Process)"]
    assert template.constant is None
    assert template.render_column({"process": range(3), "item": items}, 3) == expected
    assert [template.render({"process": n, "item": items[n]}) for n in range(3)] == expected


def test_a_value_without_live_variables_is_constant():
    assert table_of(DEFINITIONS).compile("$INT(sum)", live={"process"}).constant == "12"


def test_random_functions_draw_for_each_job():
    template = table_of(DEFINITIONS).compile("$RANDOM_INTEGER(0,4,2)$RANDOM_CHOICE(fruits)")
    possible = {f"{n}{fruit}" for n in (0, 2, 4) for fruit in ("apple", "pear", "fig")}
    assert set(template.render_column({}, 1000)) == possible


def doubling(first, step, levels=45):
    return f"m0 = {first}\n" + "".join(f"m{n + 1} = {step.format(n)}\n" for n in range(levels))


@pytest.mark.parametrize(
    "text",
    [
        doubling("x", "$(m{0})$(m{0})"),
        doubling("$(Process)", "$(m{0})$(m{0})"),
        doubling("x$(Process)", "$F(m{0})$F(m{0})"),
        doubling("x", "$(m{0}$(Item))$(m{0}$(Item))"),
        "m45 = x\n" + "m45 = $(m45)$(m45)\n" * 45,
        "m45 = " + "$(" * 5000 + ")" * 5000,
        "m45 = " + "$(a)" * 60_000,
    ],
    ids=["text", "live", "functions", "computed names", "self", "nesting", "references"],
)
def test_runaway_expansion_is_refused(text):
    with pytest.raises(MacroError, match=r"f:\d+: .*more than"):
        table_of(text).template("m45", {"process", "item"}).render({"process": 1, "item": ""})


def test_an_item_that_refers_to_itself_is_a_cycle():
    with pytest.raises(MacroError, match="circle"):
        MacroTable().compile("$(Item)", live={"item"}).render({"item": "$(Item)"})
