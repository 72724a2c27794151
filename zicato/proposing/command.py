"""The `command` proposer: a coding agent works in a folder of source and runs."""

import contextlib
import json
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from zicato.base.errors import InvalidInput
from zicato.base.events import Usage
from zicato.base.logs import log
from zicato.base.redact import redact
from zicato.base.text import one_line
from zicato.contract.board import plain
from zicato.experiment.context import Context
from zicato.proposing.rewrite import GUIDANCE, describe, history_text
from zicato.runner.budget import PROPOSER_COMMAND
from zicato.runner.processes.child import NOT_RUNNABLE
from zicato.runner.processes.pool import Processes
from zicato.runner.processes.trees import SlotTree
from zicato.sdk.plugins import Proposal, ProposalRequest
from zicato.surface.points import Surface
from zicato.surface.snapshot import File, Tree

TELLING = 12  # characters; a shorter task turns up in files by chance

TASK = """\
{guidance}

# This folder
- `source/`: the agent. Edit its mutation points in place; any other change is dropped.
- `brief.md`: the owner's brief, which you must respect.
- `modes.md`: what fails how, with a sample of the runs.
- `runs/`: every training run of this source, a file each. Their names start with failed or passed.
- `tried.md`: earlier revisions, and what became of them.

# The mutation points
{points}

# Your task
{goal}
Then write to `hypothesis.md`, in up to three sentences, why the agent fails and what your \
revision does about it. It is run and scored after you exit. Do not look for the agent's tests or \
answers outside this folder.
"""


class CodingAgent:
    def __init__(
        self, command: Sequence[str], context: Context, root: Path, charge: Callable[[Usage], None]
    ) -> None:
        self.command = command
        self.context = context
        self.root = root
        self.charge = charge

    async def __call__(self, request: ProposalRequest) -> Proposal | None:
        processes = Processes(self.root, "auto")
        try:
            folder = processes.folder / "proposal"
            source = self._source(request)
            SlotTree(folder, self._files(request, source)).sync({})
            job = {"role": "hook", "command": self.command, "cwd": str(folder), "environment": {}}
            child = await processes.spawn(job)
            answer = await child.receive()
            await child.stop()
            self.charge(_usage(child.output))
            said = one_line(redact(child.output[-300:]), 300)
            if answer and answer["code"] in NOT_RUNNABLE:
                raise InvalidInput(f"zicato.toml: proposer.command cannot be started: {said}")
            if not answer or answer["code"]:
                raise RuntimeError(f"proposer.command failed: {said}")
            return self._read(folder, source, request)
        finally:
            await processes.close()

    def _source(self, request: ProposalRequest) -> Tree:
        """The leader's files, masked, without any that could give a held-out entry away."""
        champion = self.context.champion
        tree = {**champion.tree, **champion.files(request.texts)}
        own = {point.path for point in champion.points.values() if not point.locked}
        board = self.context.board
        training = {entry.id for entry in self.context.partition.training}
        scripts = [entry.script for entry in board.entries if entry.id not in training]
        held_out = {plain(turn) for script in scripts for turn in script if len(turn) >= TELLING}
        files = {}
        for path, file in tree.items():
            with contextlib.suppress(UnicodeDecodeError):  # only text can be checked and masked
                text = file.data.decode()
                is_closed = path in champion.rules.protected or _quotes(text, held_out)
                if path in own or not is_closed:
                    files[path] = File(redact(text).encode(), file.executable)
        return files

    def _files(self, request: ProposalRequest, source: Tree) -> Tree:
        points = [self.context.champion.points[id] for id in request.texts]
        listed = "\n".join(f"- {point.id} ({describe(point)})" for point in points)
        texts = {
            "TASK.md": TASK.format(guidance=GUIDANCE, points=listed, goal=request.goal),
            "brief.md": request.brief,
            "modes.md": request.evidence,
            "tried.md": history_text(request) or "Nothing yet.",
        }
        texts |= {f"runs/{name}.txt": text for name, text in request.read_runs().items()}
        files = {name: File(text.encode(errors="replace")) for name, text in texts.items()}
        return files | {f"source/{path}": file for path, file in source.items()}

    def _read(self, folder: Path, source: Tree, request: ProposalRequest) -> Proposal:
        rules = self.context.champion.rules
        found = [p for p in (folder / "source").rglob("*") if p.is_file() and not p.is_symlink()]
        tree = {
            path.relative_to(folder / "source").as_posix(): File(path.read_bytes())
            for path in found
            if "__pycache__" not in path.parts
        }
        before = Surface(source, rules)
        try:
            after = Surface({**source, **{p: tree[p] for p in source.keys() & tree.keys()}}, rules)
        except InvalidInput as error:
            raise ValueError(f"it damaged a mutation point's markers: {error}") from None
        texts = {
            id: text
            for id, text in after.texts.items()
            if id in request.texts and text != before.texts.get(id)
        }
        kept = before.with_texts(texts)
        dropped = [
            path
            for path in sorted(source.keys() | tree.keys())
            if path not in source or path not in tree or _differs(kept, after, path)
        ]
        if dropped:
            log.warning("dropped changes outside the mutation points", files=", ".join(dropped))
        note = folder / "hypothesis.md"
        is_plain = note.is_file() and not note.is_symlink()
        return Proposal(texts, note.read_text(errors="replace") if is_plain else "")


def _differs(one: Surface, other: Surface, path: str) -> bool:
    return one.tree[path].data != other.tree[path].data and one.meaning(path) != other.meaning(path)


def _quotes(text: str, tasks: Collection[str]) -> bool:
    """Quoting is ignored, so that a task is found in a CSV or JSON file too."""
    unquoted = str.maketrans("", "", '"\\')
    flat = plain(text.replace("\\n", " ")).translate(unquoted)
    forms = (form for task in tasks for form in (task, json.dumps(task).casefold()))
    return any(form.translate(unquoted) in flat for form in forms)


def _usage(output: str) -> Usage:
    """Its cost, if its last line gives one as Claude Code's JSON output does."""
    usage = Usage(role="proposer", model=PROPOSER_COMMAND)
    with contextlib.suppress(ValueError, TypeError, KeyError):
        usage.usd = max(
            0.0, float(json.loads(output.strip().rpartition("\n")[2])["total_cost_usd"])
        )
    return usage
