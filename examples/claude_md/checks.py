import zicato


def written_and_logged(result: zicato.RunResult) -> tuple[float, dict[str, bool]]:
    """The function is in shop.py and, by the team's habit, is named in CHANGES.md."""
    name = result.expected
    found = {
        "written": f"def {name}(" in (result.workdir / "shop.py").read_text(),
        "named_in_CHANGES.md": name in (result.workdir / "CHANGES.md").read_text(),
    }
    return sum(found.values()) / len(found), found
