import re

import pytest

from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.languages.config.checking import check_config
from minipool.languages.config.defaults import SETTINGS
from minipool.languages.config.loading import config_from_text
from minipool.languages.config.reference import reference_page
from minipool.languages.config.templates import TEMPLATES
from minipool.languages.config.unused import unused_lines
from tests.harness import REPOSITORY


def test_typed_values():
    config = config_from_text(
        "CLAIM_WORKLIFE = 10 * $(MINUTE)\nENFORCE_CGROUPS = No\nMAX_DEFAULT_LOG = 2 Mb\n"
        'GROUP_NAMES = a,b  c\nRack = "a\\d"\nRANK = Memory > 1\nPOLLING_INTERVAL =\n'
        "DEDICATED_SCHEDULER_POLICY = EASY"
    )
    assert config.integer("claim_worklife") == 600
    assert config.boolean("ENFORCE_CGROUPS") is False
    assert config.integer("MAX_DEFAULT_LOG") == 2 * 2**20
    assert config.names("GROUP_NAMES") == ["a", "b", "c"]
    assert (config.plain("Rack"), config.plain("RANK")) == ("a\\d", {"expr": "Memory > 1"})
    assert (config.text("POLLING_INTERVAL"), config.real("POLLING_INTERVAL")) == (None, 5)
    assert config.choice("DEDICATED_SCHEDULER_POLICY") == "easy"
    assert (config.expr("WANT_HOLD"), config.integer("NUM_SLOTS", 3)) == (None, 3)
    assert (str(config.origin("RANK")), config.origin("START")) == ("config:6", None)
    assert {"Rack", "RANK", "START"} & set(config.defined()) == {"Rack", "RANK"}


def test_the_defaults_are_valid_and_evict_nothing():
    written = "".join(f"{each.name} = {each.default}\n" for each in SETTINGS if each.default)
    check_config(config_from_text(written))
    config = config_from_text("")
    for name in ("SUSPEND", "PREEMPT", "KILL", "PREEMPTION_REQUIREMENTS"):
        assert config.expr(name).evaluate() is False
    assert (config.expr("RANK"), unused_lines(config)) == (None, [])


def test_the_reference_page_is_current():
    page = REPOSITORY / "docs" / "settings.md"
    assert page.read_text(encoding="utf-8") == reference_page() + "\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("START = Memory >", "config:1: START: .* not a valid expression"),
        ("START = $(TYPO)", r"config:1: START: .*nothing defines \$\(TYPO\)"),
        ("PREEMPT = x > 2 * $(DAY)", r"nothing defines \$\(DAY\)"),
        ("START = Owner == \u201cann\u201d", "config:1: START: .*typographic"),
        ("STARTD.START = (", "config:1: STARTD.START"),
        ("SLOT2_START = (", "config:1: SLOT2_START"),
        ("STARTD_ATTRS = Site\nSite = two words", "config:2: Site"),
        (
            "SYSTEM_PERIODIC_HOLD_big = (\nSYSTEM_PERIODIC_HOLD_NAMES = big",
            "config:1: SYSTEM_PERIODIC_HOLD_big",
        ),
        ("NUM_CPUS = 4 # all", "a comment needs a line of its own"),
        ("POLLING_INTERVAL = 0", "below the least value"),
        ("CLAIM_WORKLIFE = soon", "does not evaluate to a number"),
        ("matlab_LIMIT = few", "config:1: matlab_LIMIT"),
        ("ENFORCE_CGROUPS = maybe", "neither true nor false"),
        ("DEDICATED_SCHEDULER_POLICY = best", "not one of default, fifo, easy"),
        ("START = $(A)\nA = $(START)", "circle"),
        ("STARTD_ATTRS = $(A)\nA = $(STARTD_ATTRS)", "circle"),
        ("NUM_SLOTS = 5", "config:1: NUM_SLOTS: the slots need 5 Cpus"),
        ("START = (\nKILL = )", "(?s)config:1.*config:2"),
    ],
)
def test_check_refuses(text, message):
    with pytest.raises(MinipoolError, match=message):
        check_config(config_from_text(text))


@pytest.mark.parametrize(
    "text",
    [
        "NOBODY_READS = (",
        "TIME_LIMIT = x > 5\nPREEMPT = $(TIME_LIMIT)",
        "CGROUP_MEMORY_LIMIT = soft",
        "STARTD.Idle = x > 5\nSTARTD.START = $(Idle)",
        "JOB_DEFAULT_REQUESTMEMORY = 2 GB",
        "use ROLE : Submit\nNUM_SLOTS = 500",
        "START : Memory > 1",
    ],
)
def test_check_accepts(text):
    assert check_config(config_from_text(text)) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PREEMPTION_REQUIRMENTS = x", [("typo", "PREEMPTION_REQUIREMENTS")]),
        ("NEGOTIATOR_INTERVALL = 1", [("typo", "NEGOTIATOR_INTERVAL")]),
        ("NUM_SLOT_TYPE_3 = 1", [("typo", "NUM_SLOTS_TYPE_3")]),
        ("MPI_CONDOR_RSH_PATH = $(LIBEXEC)\nALLOW_WRITE = *", [("irrelevant", None)] * 2),
        ("Tuesday = 2", [("unknown", None)]),
        ("STARTD_ATTRS = HasData\nHasDatta = true", [("incomplete", None), ("typo", "HasData")]),
        ('GROUP_NAMES = a # b\nSTART = x == "a #1"', [("warning", None)]),
        ("SLOT_TYPE_1 = 50%", [("incomplete", None)]),
        ("use SECURITY : Strong", [("warning", None)]),
        ("Idle = 1\nSTART = $(Idle)\nFlag = 1\nif $(Flag)\nendif\nmatlab_LIMIT = 2", []),
        ("STARTD_ATTRS = Big_Disk\nSLOT1_Big_Disk = true\nSCHEDD.MAX_HISTORY_JOBS = 1", []),
        ("STARTD_ATTRS = Big_Disk, Has_Disk\nHas_Disk = true", [("incomplete", None)]),
    ],
)
def test_unused(text, expected):
    config = config_from_text(text)
    for name in config.defined():
        config.text(name)  # looking at a value is not a use of it
    notes = unused_lines(config)
    assert [(note.code, note.nearest) for note in notes] == expected
    assert all(re.match(r"config:\d: ", str(note)) for note in notes)


@pytest.mark.parametrize(
    "template", [f"{category} : {name}" for category in TEMPLATES for name in TEMPLATES[category]]
)
def test_every_template_is_valid(template):
    text = f"Test = x\nuse {template}(Test)" if template.endswith("_If") else f"use {template}"
    config = config_from_text(text)
    check_config(config)
    assert {note.code for note in unused_lines(config)} <= {"warning"}


def test_roles_add_up():
    assert len(config_from_text("").names("DAEMON_LIST")) == 5
    roles = config_from_text("use role: execute, Submit")
    assert roles.names("DAEMON_LIST") == ["MASTER", "STARTD", "SCHEDD"]


def test_an_unknown_template_names_the_nearest():
    with pytest.raises(MinipoolError, match=r"config:1: .*the nearest is Desktop"):
        config_from_text("use POLICY : Desktp")


@pytest.mark.parametrize(("idle", "starts", "suspends"), [(5, False, True), (901, True, False)])
def test_the_desktop_policy_follows_the_keyboard(idle, starts, suspends):
    config = config_from_text("use POLICY : Desktop")
    slot = ClassAd({"KeyboardIdle": idle, "LoadAvg": 0.1, "CondorLoadAvg": 0, "State": "Owner"})
    assert config.expr("START").evaluate(slot) is starts
    assert config.expr("SUSPEND").evaluate(slot) is suspends


def test_working_hours_keep_jobs_off():
    config = config_from_text("use POLICY : Desktop_Hours(9, 17)")
    assert config.text("START") == "(ClockMin < 510 || ClockMin > 1020)"
    assert config.text("PREEMPT") == "(ClockMin > 530 && ClockMin < 1020)"


def test_hold_templates_combine():
    config = config_from_text("use POLICY : Hold_If_Memory_Exceeded, Hold_If_Runtime_Exceeds(60)")
    slot = ClassAd({"Memory": 100})
    small, large = (ClassAd({"JobUniverse": 5, "MemoryUsage": used}) for used in (50, 200))
    assert config.expr("WANT_HOLD").evaluate(slot, small) is False
    assert config.expr("WANT_HOLD_SUBCODE").evaluate(slot, large) == 102
    slot["JobStart"] = 0
    assert "more than 60 seconds" in config.expr("WANT_HOLD_REASON").evaluate(slot, small)
