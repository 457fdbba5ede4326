"""docs/architecture.md agrees with the code."""

import re
import tomllib


def test_the_table_of_layers_is_the_one_that_lint_enforces(pytestconfig):
    root = pytestconfig.rootpath
    settings = tomllib.loads((root / "pyproject.toml").read_text())
    enforced = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    section = (root / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    documented = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert [re.findall(r"\w+", row) for row in documented] == [
        re.findall(r"\w+", row) for row in enforced
    ]
