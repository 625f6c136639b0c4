"""The caller's modules are read once, and again after an edit."""

import importlib.util
import sys

from minipool.executor.own_modules import imported_sources
from tests.harness import until


def test_a_module_is_read_again_only_after_an_edit(tmp_path, monkeypatch):
    (path := tmp_path / "own_module.py").write_text("A = 1")
    monkeypatch.syspath_prepend(tmp_path)
    spec = importlib.util.find_spec("own_module")
    monkeypatch.setitem(sys.modules, "own_module", importlib.util.module_from_spec(spec))
    source = imported_sources()["own_module"][1]
    assert source == b"A = 1" and imported_sources()["own_module"][1] is source
    written = path.stat().st_ctime_ns
    until(lambda: path.write_text("A = 2") and path.stat().st_ctime_ns != written)
    assert imported_sources()["own_module"][1] == b"A = 2"
