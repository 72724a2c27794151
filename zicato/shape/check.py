"""`shape check`: a battery against its tool and its repository, with no model called."""

import re
import subprocess
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field

from zicato.base.errors import InvalidInput
from zicato.base.text import one_line
from zicato.shape.battery import Battery
from zicato.shape.fixture import TrialFolder, read_files
from zicato.shape.sandbox import sandbox_fault

_VERSION = re.compile(r"(?<![\d.])\d+(?:\.\d+)+(?:-[\w.]+)?")


@dataclass
class BatteryCheck:
    subject: str
    tuning: int
    holdout: int
    binary: str | None = None
    commands: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # these include whatever could not be checked


def check(battery: Battery) -> BatteryCheck:
    config = battery.config
    found = BatteryCheck(config.subject.name, len(config.tasks.tuning), len(config.tasks.holdout))
    found.warnings += battery.warnings
    for name in (*config.run.models, *config.judge.raters):
        battery.model(name)
    for step in ("setup", "cleanup"):
        script = "".join(getattr(config.fixture, step).split()[:1])
        if re.fullmatch(r"[\w.-]+/[\w./-]+", script) and not (battery.root / script).exists():
            found.warnings.append(f"fixture.{step}: there is no {script} beside the battery")
    _check_seals(battery, found)
    if fault := sandbox_fault():
        found.warnings.append(f"`run` would refuse without --no-sandbox: {fault}")
    try:
        found.binary = battery.tool().program
    except InvalidInput as error:
        if battery.program:
            raise
        found.warnings.append(f"the tool was not checked: {error}")
        return found
    with read_files(battery).without_fixture(confined=not fault) as folder:
        _check_version(config.subject.version_pin, folder, found)
        found.commands = sorted(folder.help.commands() - folder.help.page().aliases - {"help"})
        if config.commands.top_level:
            found.problems += _command_drift(config.commands.top_level, found.commands, folder)
    return found


def _check_version(pin: str | None, folder: TrialFolder, found: BatteryCheck) -> None:
    if not pin:
        return
    status, said = folder.ask(["--version"])
    pinned = _VERSION.search(pin)
    versions = _VERSION.findall(said)
    if status == 0 and not pinned and pin in said:
        return
    if status != 0 or not (pinned and versions):
        found.warnings.append(f"subject.version_pin: `--version` cannot confirm {pin!r}")
    elif not f"{versions[0]}.".startswith(f"{pinned[0]}."):
        found.problems.append(f"subject.version_pin: {pin!r}, but the tool is {one_line(said)!r}")


def _command_drift(
    declared: tuple[str, ...], listed: list[str], folder: TrialFolder
) -> Iterator[str]:
    for name in declared:
        if name not in folder.help.commands() and not folder.help.has(name):
            yield f"commands.top_level: the tool has no command {name!r}"
    for name in listed:
        if name not in declared:
            yield f"commands.top_level: {name!r} is missing, and the tool has it"


def _check_seals(battery: Battery, found: BatteryCheck) -> None:
    """A tag must exist. A task that the battery held at its tag must still have that prompt."""

    def git(*arguments: str) -> str | None:
        done = subprocess.run(["git", *arguments], cwd=battery.root, capture_output=True)
        return None if done.returncode else done.stdout.decode(errors="replace")

    tags = (git("tag", "--list") or "").split()
    if not tags:
        found.warnings.append("sealed_against_tag was not checked: there are no git tags here")
        return
    for tag in dict.fromkeys(task.sealed_against_tag for _, task in battery.tasks):
        tasks = [(name, task) for name, task in battery.tasks if task.sealed_against_tag == tag]
        if tag not in tags:
            ids = ", ".join(task.id for _, task in tasks)
            # In a folder of a larger repository, the tags may be another project's.
            stem = re.split(r"\d", tag)[0]
            ours = (battery.root / ".git").exists() or any(name.startswith(stem) for name in tags)
            notes = found.problems if ours else found.warnings
            notes.append(f"sealed_against_tag: there is no git tag {tag!r} (for {ids})")
            continue
        sealed = _prompts(git("show", f"refs/tags/{tag}:./{battery.path.name}") or "")
        for section, task in tasks:
            if sealed.get(task.id, task.prompt) != task.prompt:
                notes = found.problems if section == "holdout" else found.warnings
                notes.append(f"the prompt of {task.id} has changed since it was sealed at {tag}")


def _prompts(text: str) -> dict[str, str]:
    try:
        sections = tomllib.loads(text.removeprefix("\ufeff"))["tasks"].values()
        return {task["id"]: task["prompt"] for tasks in sections for task in tasks}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
