"""Tokens, addresses, Slurm's times and the copy of a folder: all that needs no pool."""

import ipaddress
import subprocess
import sys

import pytest

from minipool.client.submitting import mark_pool_command
from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import Cluster
from minipool.membership import addresses, slurm
from minipool.membership.token import Token
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Contact

KEY = KeyPair.generate()
TOKEN = Token(["192.0.2.1", "2001:db8::1"], 9618, KEY.public, KEY.secret, 2_000_000_000)


def test_a_token_survives_mail_and_editors():
    text = str(TOKEN)
    assert text.isalnum() and TOKEN.key() == KEY
    for copy in (text, f"\ufeff{text}\r\n", text.upper(), f'"{text[:70]}\n  {text[70:]}"'):
        assert Token.parse(copy) == TOKEN


def test_no_damaged_token_is_taken_for_another():
    text = str(TOKEN)
    for at in range(len("minipool1"), len(text) - 1):
        changed = text[:at] + ("a" if text[at] != "a" else "b") + text[at + 1 :]
        for copy in (text[:at], changed, text[:at] + "é" + text[at:]):
            with pytest.raises(MinipoolError, match="damaged"):
                Token.parse(copy)
    with pytest.raises(MinipoolError, match="not a token"):
        Token.parse("hello")
    with pytest.raises(MinipoolError, match="Version mismatch"):
        Token.parse(text.replace("minipool1", "minipool2"))


def test_a_host_tries_its_neighbour_before_an_address_that_it_has_itself(monkeypatch):
    mine = ["127.0.0.1/8", "10.0.2.15/24", "192.168.56.11/24", "fe80::1/64"]
    monkeypatch.setattr(addresses, "_interfaces", lambda: list(map(ipaddress.ip_interface, mine)))
    head = ["10.0.2.15", "203.0.113.5", "192.168.56.10"]
    assert addresses.nearest_first(head) == head[::-1]
    wildcard = Contact("127.0.0.1", 9618, "", "0.0.0.0")
    assert addresses.offered(wildcard, None) == (["10.0.2.15", "192.168.56.11"], 9618)
    assert addresses.offered(wildcard, "head.example:7000") == (["head.example"], 7000)
    with pytest.raises(MinipoolError, match="as other hosts reach it"):
        addresses.offered(wildcard, "0.0.0.0")


@pytest.mark.parametrize(
    ("text", "minutes"),
    {
        "30": 30,
        "1:30": 2,
        "2:00:00": 120,
        "1-2": 1560,
        "1-0:30": 1470,
        "1h30m": 90,
        "90s": 2,
    }.items(),
)
def test_times_are_read_as_slurm_reads_them(text, minutes):
    assert slurm.parse_time(text) == minutes * 60


@pytest.mark.parametrize("text", ["0", "soon", "", "-5"])
def test_a_bad_time_is_refused(text):
    with pytest.raises(MinipoolError):
        slurm.parse_time(text)


def test_the_batch_script_keeps_text_as_text(tmp_path):
    python = tmp_path / "my $python"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"; cat')
    python.chmod(0o755)
    growth = slurm.GlideinRequest(
        2, 600, 60, 30, None, None, ("/a b/`id`.conf",), str(python), ("-p", "x")
    )
    script = slurm.batch_script(growth, TOKEN)
    said = subprocess.run(["sh"], input=script, text=True, capture_output=True).stdout
    assert said.splitlines()[3:] == ["600", "60", "30", "/a b/`id`.conf", str(TOKEN)]
    with pytest.raises(MinipoolError, match="line break"):
        slurm.batch_script(growth._replace(sbatch_options=("-p x\nid",)), TOKEN)


def test_the_pools_python_is_never_copied():
    python, other = Cluster(1, {"Cmd": sys.executable}), Cluster(1, {"Cmd": "/home/me/python3"})
    for cluster in (python, other):
        mark_pool_command(cluster)
    assert python.ad["PoolCommand"] == "python3" and python.ad["TransferExecutable"] is False
    assert not {"PoolCommand", "TransferExecutable"} & set(other.ad)
