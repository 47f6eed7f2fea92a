"""The README and the manual's reference keep up with the package."""

import re
from pathlib import Path

from release import readme_example

import glmnet_bridge as gb

ROOT = Path(__file__).parent.parent


def test_the_reference_lists_each_member_of_the_results_once():
    page = (ROOT / "docs" / "results.rst").read_text(encoding="utf-8")
    listed = re.findall(r"~Results\.(\w+)", page)
    assert sorted(listed) == [name for name in dir(gb.Results) if not name.startswith("_")]


def test_the_readmes_example_prints_what_it_shows(capsys):
    code, shown = readme_example()
    exec(code, {})
    assert capsys.readouterr().out.split() == shown.split()
