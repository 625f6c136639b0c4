"""mypy catches mistakes in actions, handlers, requests and replies, at no cost to clients."""

import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from minipool.protocol import plain, requests
from minipool.protocol.ids import JobId

ROOT = Path(__file__).parents[2]
MISTAKES = Path(__file__).with_name("type_mistakes.py")


@pytest.mark.timeout(600)
def test_mypy_reports_each_marked_mistake_and_nothing_else():
    pytest.importorskip("mypy")
    marked = {
        (number, found[1])
        for number, line in enumerate(MISTAKES.read_text().splitlines(), 1)
        if (found := re.search(r"# error: (\S+)$", line))
    }
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", MISTAKES]
    # From the root, it has the project's settings and the cache that the linters have filled.
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = re.findall(r"type_mistakes.py:(\d+): error: .*\[(\S+)\]$", said, re.MULTILINE)
    assert marked and {(int(number), code) for number, code in errors} == marked, said


def test_a_plain_request_arrives_as_the_typed_one():
    sent = plain.requests.Wait(ids=[JobId(1, 2)], timeout=3)
    assert type(sent) is dict
    arrived = msgspec.msgpack.decode(msgspec.msgpack.encode(sent), type=requests.ScheddRequest)
    assert arrived == requests.Wait(ids=[JobId(1, 2)], timeout=3)


def test_a_client_starts_without_the_typed_layer():
    code = (
        "import sys, minipool.client.pool, minipool.cli.run, minipool.cli.why; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "minipool.protocol.plain" in loaded
    assert not {"msgspec", "minipool.protocol.requests", "minipool.protocol.replies"} & {*loaded}
