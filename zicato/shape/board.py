"""`shape init-board`: a battery as a zicato project, whose harness is the trial."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput
from zicato.base.files import toml_value, write_new
from zicato.shape.battery import Battery, BatteryTask, Section, TrialSettings
from zicato.shape.fixture import BatteryFiles, read_files
from zicato.shape.sandbox import require_sandbox
from zicato.shape.tool import full_path
from zicato.shape.trial import ENTRYPOINT, MODULE

_MARKER = b"zicato:" + b"mutable"  # split, so that this file holds no marker itself

_BRIEF = """\
# Brief

Agents are given tasks to do with `{name}`, a command-line tool: {description}

The texts that you may edit are what an agent reads about the tool. Make an agent's first call of \
the tool the right one, so that it invents no command or flag and never goes round the tool to its \
files. Describe only what the tool really does, and keep it short. Do not write out the answer to \
any one task.
"""
_DONE = "The agent does what the user asked, and its answer agrees with the output of its commands."


def init_board(
    battery: Battery, mutable: Sequence[str] = (), sandbox: bool = True
) -> tuple[list[Path], list[str]]:
    """Write the project, for the first model. Returns the files written and those to evolve."""
    root = battery.root
    config = battery.config
    model = config.run.models[0]
    runtime = battery.runtime(model)
    if sandbox:
        require_sandbox(runtime)
    copied = read_files(battery)
    whole, marked = _files_to_evolve(copied, mutable)
    entries = [
        _entry(section, task, battery.trial_settings(task, model, sandbox))
        for section, task in battery.tasks
    ]
    tops = sorted({name.partition("/")[0] for name in copied.tree})
    roles = {"harness": model} if runtime == "builtin" else {}
    roles |= {"auxiliary": config.judge.model, "proposer": model}
    settings: dict[str, dict[str, Any]] = {
        "harness": {
            "entrypoint": ENTRYPOINT,
            "source": tops if config.fixture.files == (".",) else config.fixture.files,
            "mutable": whole,
            "preload": [MODULE],
            "concurrency": config.run.concurrency,
        },
        "models": {
            role: battery.model(name).model_dump(exclude_defaults=True)
            for role, name in roles.items()
        },
    }
    files = {
        "zicato.toml": "\n".join(_table(*table) for table in settings.items()),
        "board.jsonl": "".join(json.dumps(e, ensure_ascii=False) + "\n" for e in entries),
        "brief.md": _BRIEF.format_map(vars(config.subject)),
    }
    write_new(root, files)
    return [root / name for name in files], [*whole, *marked]


def _files_to_evolve(files: BatteryFiles, named: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files to evolve whole, and those with markers in them."""
    root = files.battery.root
    skill = files.battery.config.subject.skill
    tool = files.tool
    copied = {root / name: name for name in files.tree}
    whole = []
    for name in named or filter(None, [skill]):
        if (path := full_path(name, root)) not in copied:
            raise InvalidInput(f"{name} is not among the files in {root} that a trial gets")
        whole.append(copied[path])
    marked = [name for name, file in files.tree.items() if _MARKER in file.data]
    if not (whole or marked):
        raise InvalidInput(
            "there is nothing to evolve: pass --mutable with the file of the tool's help text, "
            "or name a skill file in subject.skill"
        )
    code_is_here = bool(tool.code) and Path(tool.code).is_relative_to(root)
    if code_is_here or Path(tool.program) in copied:
        return whole, marked
    for name in whole:
        if not (skill and root / name == full_path(skill, root)):
            raise InvalidInput(
                f"trials would run {tool.program}, which no edit to {name} can change; point "
                "subject.binary at a script in this folder, or evolve a subject.skill file"
            )
    return whole, marked


def _entry(section: Section, task: BatteryTask, settings: TrialSettings) -> dict[str, Any]:
    judges = [
        {"name": f"{task.entry_id.lower().lstrip('_')}-{number}", "mode": "inline", "body": text}
        for number, text in enumerate(task.success_criteria, 1)
    ]
    if not task.verify:
        judges.append({"name": "done", "mode": "inline", "body": _DONE, "severity": "critical"})
    return {
        "id": task.entry_id,
        "kind": "single_turn",
        "input": task.prompt,
        "tags": [section],
        "wall_clock_budget_seconds": settings.budget_seconds,
        "expectation": {"kind": "predicate", "spec": f"{MODULE}:score"},
        "judges": judges,
        "context": settings.context(),
    }


def _table(name: str, fields: dict[str, Any]) -> str:
    return f"[{name}]\n" + "".join(
        f"{key} = {toml_value(value)}\n" for key, value in fields.items()
    )
