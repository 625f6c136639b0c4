"""Before 3.11.5, as in Debian 12, Python matches a possessive group such as `(?:a|bc)*+` wrongly.

The atomic group `(?>(?:a|bc)*)` means the same, and works there.
"""

import re

from tests.harness import REPOSITORY


def test_no_pattern_has_a_possessive_group():
    sources = (REPOSITORY / "minipool").rglob("*.py")
    assert [path.name for path in sources if re.search(r"(?<!\\)\)[*+?]\+", path.read_text())] == []
