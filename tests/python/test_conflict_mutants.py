"""The list of conflict checks follows the source. Taking them out needs a build, so it is run by hand."""

import pytest
from conflict_mutants import CHECKS, ROOT, switched


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_a_check_is_still_where_its_switch_goes(check):
    assert switched((ROOT / "src" / check.file).read_text(), check).count(f'"{check.name}")') == 1
