"""Settings and submit files read sizes alike."""

import pytest

from minipool.languages.config.loading import config_from_text
from minipool.languages.submit.values import kilobytes


@pytest.mark.parametrize(
    ("text", "size"), [(".5G", 2**29), ("1.5 MiB", 3 * 2**19), ("+2k", 2048), ("4096B", 4096)]
)
def test_a_size_means_the_same_in_both(text, size):
    assert config_from_text(f"MAX_DEFAULT_LOG = {text}").integer("MAX_DEFAULT_LOG") == size
    assert kilobytes(text) == size // 1024
