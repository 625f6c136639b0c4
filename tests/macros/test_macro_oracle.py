"""Generated macros expand as they do in HTCondor's own library."""

import os
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minipool.languages.macros import MacroTable

with mock.patch.dict(os.environ, CONDOR_CONFIG="ONLY_ENV"):
    htcondor2 = pytest.importorskip("htcondor2")

paths = st.builds(
    lambda root, folders, file: root + "".join(f"{folder}/" for folder in folders) + file,
    st.sampled_from(["", "/"]),
    st.lists(st.sampled_from(["data", "v1.2", "a b", ".."]), max_size=3),
    st.sampled_from(["", "run", "a.txt", "a.tar.gz", ".rc", "end."]),
)
offsets = st.integers(-12, 12)
calls = st.one_of(
    st.builds(
        "$F{}{}(p)".format,
        st.sampled_from(["", "p", "d", "pd", "n", "x", "nx", "pn", "dn", "pnx", "dnx"]),
        st.sampled_from(["", "b"]),
    ),
    st.builds("$SUBSTR(p,{})".format, offsets),
    st.builds("$SUBSTR(p,{},{})".format, offsets, offsets),
    st.sampled_from(
        [
            *("$Fq(n)", "$Fqa(n)"),
            *("$DIRNAME(p)", "$BASENAME(p)", "$(P)", "$(none)", "$(p:x)", "$(none:$(n))", "$$(p)"),
            *("$INT(n)", "$INT(n,%04d)", "$REAL(n)", "$REAL(n,%.3e)", "$CHOICE(1,a,b)", "-", "$ "),
        ]
    ),
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(paths, st.sampled_from(["7", "-3", "2.5", "7/2", "1e3"]), st.lists(calls, max_size=4))
def test_agrees_with_htcondor(path, number, pieces):
    values = {"p": path, "n": number, "text": f"<{'|'.join(pieces)}>"}
    table = MacroTable()
    for name, value in values.items():
        table.set(name, value)
    assert table.value("text") == htcondor2.Submit(values).expand("text")
