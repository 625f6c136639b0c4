"""Generated expressions must mean what they mean to HTCondor's own library.

MINIPOOL_ORACLE_EXPRESSIONS sets how many are tried.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from minipool.languages.classad import ClassAd, parse, parse_ad
from tests.classad.generator import MY, TARGET, Generator

EXPRESSIONS = int(os.environ.get("MINIPOOL_ORACLE_EXPRESSIONS", "3000"))
BATCH = 100

pytestmark = pytest.mark.skipif(not find_spec("classad2"), reason="needs the htcondor wheel")


def describe(value):
    """The same form as oracle.py gives."""
    if isinstance(value, list):
        return [describe(item) for item in value]
    return sorted(name.lower() for name in value) if isinstance(value, ClassAd) else repr(value)


@pytest.fixture(scope="module")
def oracle():
    command = [sys.executable, str(Path(__file__).with_name("oracle.py")), MY, TARGET]
    environment = {**os.environ, "CONDOR_CONFIG": "ONLY_ENV"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:

        def ask(texts):
            print(json.dumps(texts), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def disagreements(oracle, texts):
    my, target = parse_ad(MY), parse_ad(TARGET)
    ours = [describe(parse(text).evaluate(my, target)) for text in texts]
    rows = zip(texts, ours, oracle(texts), strict=True)
    return sorted((row for row in rows if row[1] != row[2]), key=lambda row: len(row[0]))


# A batch comes from one seed, so there is nothing to shrink: the shortest failure is listed first.
@pytest.mark.timeout(120 + EXPRESSIONS // 50)
@settings(
    max_examples=EXPRESSIONS // BATCH,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(random=st.randoms(use_true_random=True))
def test_generated_expressions_agree_with_htcondor(oracle, random):
    generator = Generator(random)
    assert disagreements(oracle, [generator.expression() for _ in range(BATCH)]) == []


def test_the_comparison_notices_a_difference(oracle):
    assert disagreements(oracle, ["1 + 1", "pow(-2, 7)"]) == [("pow(-2, 7)", "-128", "-127")]
