import pytest

from minipool.errors import MinipoolError
from minipool.languages.config.loading import load_config


@pytest.mark.parametrize(
    "pattern", ["[", "a{99999999999}", "(?a)(?u)a", pytest.param("(" * 3000, id="nested")]
)
def test_a_bad_pattern_of_names_to_skip_names_its_line(tmp_path, pattern):
    path = tmp_path / "config"
    path.write_text(f"LOCAL_CONFIG_DIR = .\nLOCAL_CONFIG_DIR_EXCLUDE_REGEXP = {pattern}\n")
    with pytest.raises(MinipoolError, match=r"config:2: .* not a regular expression"):
        load_config([path])
