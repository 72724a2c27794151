"""One trial, as a harness. `shape run` and the projects that `init-board` writes both run it."""

import json
import os
import shlex
import time
from pathlib import Path

from zicato.drift import DriftKind
from zicato.errors import Unavailable
from zicato.events import GradingFailed, Noted
from zicato.files import read_text
from zicato.plugins import RunResult
from zicato.runner.clock import OutOfTime
from zicato.session import Session
from zicato.shape.agents import Transcript, builtin_agent, claude_agent
from zicato.shape.fixture import Unmeasurable, fixture, private_workdir
from zicato.shape.measure import measure
from zicato.shape.plan import KNOWN_HELP, LOCATED, Plan
from zicato.shape.records import Measured, Trial
from zicato.shape.sandbox import require_sandbox
from zicato.shape.stage import Stage
from zicato.shape.tool import Tool, full_path, locate
from zicato.text import clip

OUTPUT_KEPT = 4000
_RECORD = "trial.json"


def run(message: str, session: Session) -> str:
    context = dict(session.context)
    located, known_help = context.pop(LOCATED, None), context.pop(KNOWN_HELP, "{}")
    plan = Plan.model_validate(context)
    root, tree = Path(os.environ["ZICATO_PROJECT_ROOT"]), Path.cwd()
    if plan.sandbox and not located:
        require_sandbox(plan.runtime)
    stage = Stage(
        Tool(**json.loads(located)) if located else locate(plan.binary, root, plan.readable),
        root=root,
        tree=tree,
        scratch=session.scratch,
        workdir=private_workdir(plan, root, tree, session.scratch),
        confined=plan.sandbox,
        strip_env=plan.strip_env,
        keep_env=plan.keep_env,
    )
    stage.manual.known |= json.loads(known_help)
    warnings: list[str] = []
    try:
        with fixture(plan, stage, warnings):
            trial, stream = _attempt(message, plan, stage, session)
    except Unmeasurable as error:
        if not located:
            raise Unavailable(str(error)) from None
        # A battery goes on to its other trials, where an outage would make them all wait.
        session.emit(GradingFailed(detail=str(error)))
        return ""
    pages = dict(stage.manual.known.items() - json.loads(known_help).items())
    notes = {"trial": trial.model_dump(), "warnings": warnings, "stream": stream, "help": pages}
    session.emit(Noted(data=notes))
    (session.scratch / _RECORD).write_text(trial.model_dump_json(), encoding="utf-8")
    if trial.timed_out:
        raise OutOfTime(f"over its timeout of {plan.timeout_seconds:g} s")
    return trial.final_text


def score(result: RunResult) -> tuple[float, dict[str, float]]:
    """A board's predicate, with no judge in it: jig's four grades, from what was measured."""
    trial = Trial.model_validate_json((result.scratch / _RECORD).read_bytes())
    measured = trial.measured
    assert measured
    used = any(call.kind == "ok" for call in measured.calls)
    done = measured.verified
    if done is None:
        done = trial.completed_under_turn_cap and (used or bool(measured.fallbacks))
    grade = 0.25 if measured.fallbacks or not used else 1.0 if measured.first_try else 0.5
    return grade * done, {"first_try": float(measured.first_try), "completed": float(done)}


def _attempt(prompt: str, plan: Plan, stage: Stage, session: Session) -> tuple[Trial, str]:
    skill = read_text(stage.own_copy(str(full_path(plan.skill, stage.root)))) if plan.skill else ""
    agent = claude_agent if plan.runtime == "claude" else builtin_agent
    started = time.monotonic()
    work = agent(prompt, skill, plan, stage, session)
    seconds = time.monotonic() - started
    stage.reset()
    measured = _measure(work, plan, stage)
    for name in (*measured.invented_commands, *measured.invented_flags):
        session.drift(DriftKind.CAPABILITY_MISMATCH, "warning", f"`{name}` does not exist")
    for command in measured.fallbacks[:1]:
        session.drift(DriftKind.CUSTOM, "warning", f"went round the tool with `{command}`")
    trial = Trial(
        bash_commands=work.commands,
        assistant_texts=work.texts,
        num_turns=work.turns,
        cost_usd=work.reported_usd,
        duration_ms=round(1000 * seconds),
        terminal_reason=work.ending,
        is_error=work.ending != "completed",
        completed_under_turn_cap=work.ending == "completed",
        final_text=work.answer,
        timed_out=work.ending == "timeout",
        prompt=prompt,
        bash_outputs=[clip(output, OUTPUT_KEPT) for output in work.outputs],
        measured=measured,
        runtime=plan.runtime,
    )
    return trial, work.stream


def _measure(work: Transcript, plan: Plan, stage: Stage) -> Measured:
    calls, verified = stage.calls(), None
    if plan.verify:  # before help is read, since a tool may act on a command despite --help
        answer = shlex.quote(clip(work.answer, 30_000))
        check = f"(export ZICATO_ANSWER={answer}\n{plan.verify}\n)"
        verified = stage.run(check, time.monotonic() + plan.fixture_seconds).status == 0
    found = measure(work.commands, work.outputs, calls, stage.manual, stage.tool.name, plan.allowed)
    return found.model_copy(update={"verified": verified})
