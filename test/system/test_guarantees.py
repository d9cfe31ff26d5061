"""The page of guarantees names tests that exist."""

import re

from kit.host import ROOT


def test_each_promise_names_tests_that_exist():
    page = ROOT / "docs/guarantees.md"
    for section in page.read_text().split("\n## ")[1:]:
        named = re.findall(r"\[`(test_\w+)`\]\((.*?)\)", section)
        assert named
        for test, file in named:
            assert f"def {test}(" in (page.parent / file).read_text()
