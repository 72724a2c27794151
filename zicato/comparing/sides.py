"""What a name on the command line stands for: the live files, a generation or a git ref."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from zicato.base.errors import InvalidInput
from zicato.contract.project import OWN_FILES, Project, load_project
from zicato.contract.settings import Settings, read_settings
from zicato.workspace import user_git
from zicato.workspace.store import Workspace


@dataclass(frozen=True)
class Side:
    """The live project, with this side's source, harness and harness model in it."""

    name: str
    project: Project

    @property
    def model(self) -> str | None:
        harness = self.project.settings.models.harness
        return harness.model if harness else None

    def identity(self) -> object:
        """All that tells one side from another."""
        settings = self.project.settings
        return dict(self.project.source), settings.harness, settings.models.harness


def find_side(workspace: Workspace, project: Project, name: str) -> Side:
    if name == "live":
        return Side(name, project)
    commit = user_git.commit_of(workspace.root, name)
    if not re.fullmatch(r"(.+/)?v[0-9]+", name):
        if not commit:
            raise InvalidInput(
                f"{name!r} is not `live`, a generation such as v1, or a git ref in {workspace.root}"
                "; in a shallow clone, fetch it first"
            )
        return Side(name, _at_commit(project, name, commit))
    try:
        epoch, generation = workspace.generation(name)
    except InvalidInput:
        if not commit:
            raise
        return Side(name, _at_commit(project, name, commit))
    if commit:
        raise InvalidInput(
            f"{name!r} is both a generation and a git ref; write {epoch.id}/{generation.name} "
            f"for the one, or {commit[:12]} for the other"
        )
    return Side(name, replace(project, source=epoch.generations.tree(generation.commit)))


def on_model(side: Side, model: str) -> Side:
    """Another model of the same provider is asked on the same server, at its own price."""
    settings = side.project.settings
    chosen = {"model": model}
    if (old := settings.models.harness) and old.model.startswith(f"{model.partition('/')[0]}/"):
        unknown = None if old.model == model else {"usd_per_million"}
        chosen = old.model_dump(exclude=unknown) | chosen
    settings = settings.overridden(models={"harness": chosen})
    return Side(f"{side.name} on {model}", replace(side.project, settings=settings))


def _at_commit(live: Project, name: str, commit: str) -> Project:
    with tempfile.TemporaryDirectory(prefix="zicato-") as folder:
        root = Path(folder).resolve() / "project"
        try:
            user_git.check_out(live.root, commit, root)
            settings = _settings_at(root, live.settings)
            # The live board grades both sides, so this side's own need not even be valid.
            for own in OWN_FILES:
                (root / own).unlink(missing_ok=True)
            (root / "board.jsonl").touch()
            source = load_project(root, root / ".zicato", settings).source
        except InvalidInput as error:
            raise InvalidInput(*(f"at {name}: {problem}" for problem in error.problems)) from None
    return replace(live, settings=settings, source=source)


def _settings_at(root: Path, live: Settings) -> Settings:
    """The agent as that commit sets it up; judges, budget and concurrency as they are now."""
    if not (root / "zicato.toml").exists():
        return live
    then = read_settings(root)
    harness = then.harness.model_copy(update={"concurrency": live.harness.slots})
    models = live.models.model_copy(update={"harness": then.models.harness})
    return live.model_copy(update={"harness": harness, "models": models})
