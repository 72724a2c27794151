"""The architecture page describes the layers that `lint-imports` enforces."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()


def test_the_page_lists_the_layers_of_the_contract_in_order():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (contract,) = settings["tool"]["importlinter"]["contracts"]
    section = PAGE.partition("## Layers")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?`) \|", section, re.M)
    assert [row.replace("`", "").replace(", ", " | ") for row in rows] == contract["layers"]
    assert contract["exhaustive"]


def test_the_files_and_protocols_that_it_names_exist():
    assert [
        name for name in re.findall(r"`(zicato/.*?)`", PAGE) if not (ROOT / name).exists()
    ] == []
    seams = re.findall(r"^\| `([A-Z]\w+)` \| `(.*?)`", PAGE, re.M)
    assert seams
    for protocol, name in seams:
        assert f"class {protocol}(Protocol)" in (ROOT / name).read_text()
