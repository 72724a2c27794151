"""Collecting models' judgements on some evals: concurrent, capped and resumable."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock, Timeout

from zicato.concurrency import map_limited
from zicato.errors import Refused, TryLater, Unavailable, ZicatoError
from zicato.events import Usage
from zicato.files import write_atomic
from zicato.grading.judging import Judgement
from zicato.judge_evals.packing import packs
from zicato.judge_evals.questions import ask
from zicato.judge_evals.suites import Case, Eval
from zicato.judge_evals.trials import Trial
from zicato.logs import log
from zicato.models.gateway import BadReply, Caller, Gateway
from zicato.redact import redact
from zicato.reports.figures import dollars
from zicato.runner.budget import Budget
from zicato.text import one_line
from zicato.workspace.journal import LineFile


@dataclass(frozen=True, kw_only=True)
class Options:
    runs: int = 3
    per_node: bool = False
    concurrency: int = 32
    max_usd: float | None = None
    fresh: bool = False


@dataclass(frozen=True)
class _Request:
    trial: Trial
    run: int
    bundles: Sequence[Sequence[int]]  # of the trial's cases


@contextlib.contextmanager
def _open_ledger(path: Path, *, fresh: bool) -> Iterator[LineFile]:
    """What a trial has paid for so far. It outlives the command only if that does not finish."""
    try:
        lock = FileLock(path.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        raise TryLater("the same eval is already running in this workspace") from None
    with lock, contextlib.closing(LineFile(path)) as ledger:
        if fresh:
            path.unlink(missing_ok=True)
        yield ledger
        path.unlink(missing_ok=True)


class ModelTrials:
    def __init__(self, evals: Sequence[Eval], gateway: Gateway, options: Options) -> None:
        self.gateway, self.options = gateway, options
        self.ledgers: dict[Trial, LineFile] = {}
        self.budget = Budget.of_dollars(options.max_usd)
        self.no_logprobs: set[str] = set()
        self.trials = [
            Trial(eval.name, name, cases, [["not judged"] * options.runs for _ in cases])
            for eval in evals
            if (cases := [case for case in eval.cases if case.question])
            for name in gateway.specs
        ]

    @contextlib.contextmanager
    def recorded_in(self, folder: Path) -> Iterator[None]:
        write_atomic(folder / ".gitignore", b"*\n")
        with contextlib.ExitStack() as stack:
            for trial in self.trials:
                spec = self.gateway.specs[trial.provider]
                job = [trial.eval, trial.provider, spec.model, spec.base_url, self.options.per_node]
                ledger = _open_ledger(folder / f"{_digest(job)}.jsonl", fresh=self.options.fresh)
                self.ledgers[trial] = stack.enter_context(ledger)
            yield

    async def run(self, show: Callable[[str, Budget], None]) -> list[Trial]:
        requests: list[_Request] = []
        for trial in self.trials:
            paid = self._read_ledger(trial)
            for run in range(self.options.runs):
                requests += self._requests(trial, run, paid)
        self.budget.expected = len(requests)

        async def send(request: _Request) -> None:
            if not self._stop_reason():  # those in flight are paid for, so they finish
                await self._send(request)
                self.budget.finished += 1
                show("judging", self.budget)

        try:
            await map_limited(send, requests, self.options.concurrency)
        finally:
            await self.gateway.close()
        if self.budget.finished < len(requests):
            raise ZicatoError(f"{self._stop_reason()}; the judgements so far are kept")
        return self.trials

    def _stop_reason(self) -> str:
        if self.options.max_usd and self.budget.unpriced:
            return (
                f"--max-usd cannot hold, since {min(self.budget.unpriced)} has no known price; "
                "leave it out, or set usd_per_million in zicato.toml and use --provider ROLE"
            )
        if self.budget.exhausted():
            return f"reached the cap of {dollars(self.budget.caps.usd)}; raise --max-usd to go on"
        return ""

    def _read_ledger(self, trial: Trial) -> dict[str, Judgement]:
        ledger = self.ledgers[trial]
        paid: dict[str, Judgement] = {}
        try:
            for line in map(orjson.loads, ledger.whole_lines().splitlines()):
                if "usage" in line:
                    self._charge(trial, Usage(**line["usage"]))
                else:
                    paid |= {key: Judgement(**fields) for key, fields in line["judged"].items()}
        except (ValueError, TypeError, KeyError):
            raise ZicatoError(f"{ledger.path} is damaged; start again with --fresh") from None
        if paid:
            log.info("resuming; --fresh starts again", eval=trial.eval, judgements=len(paid))
        return paid

    def _charge(self, trial: Trial, usage: Usage) -> None:
        trial.usage.append(usage)
        self.budget.charge(usage)

    def _requests(
        self, trial: Trial, run: int, paid: Mapping[str, Judgement]
    ) -> Iterator[_Request]:
        unpaid = {}
        for index, case in enumerate(trial.cases):
            if paid and (judgement := paid.get(_key(case, run))):
                trial.results[index][run] = judgement
            else:
                unpaid[index] = case
        for bundles in packs(unpaid, seed=run, per_node=self.options.per_node):
            yield _Request(trial, run, bundles)

    async def _send(self, request: _Request) -> None:
        trial, run = request.trial, request.run
        indices = [index for bundle in request.bundles for index in bundle]
        try:
            judgements = await self._ask(request)
        except (BadReply, Unavailable) as error:
            for index in indices:
                trial.results[index][run] = one_line(str(error), 300)
            return
        judged = {}
        for index, judgement in zip(indices, judgements, strict=True):
            trial.results[index][run] = judgement
            judged[_key(trial.cases[index], run)] = redact(vars(judgement))
        self.ledgers[trial].append({"judged": judged})

    async def _ask(self, request: _Request) -> list[Judgement]:
        trial, name = request.trial, request.trial.provider

        def charge(usage: Usage) -> None:
            self._charge(trial, usage)
            self.ledgers[trial].append({"usage": usage})

        bundles = [[q for i in b if (q := trial.cases[i].question)] for b in request.bundles]
        packed, logprobs = not self.options.per_node, name not in self.no_logprobs
        caller = Caller.outside_runs("judge", charge)
        try:
            return await ask(self.gateway, name, bundles, caller, packed=packed, logprobs=logprobs)
        except (BadReply, Refused) as error:
            if not logprobs or "logprob" not in str(error).lower():
                raise
        self.no_logprobs.add(name)  # reasoning models turn such a request down
        return await self._ask(request)


def _key(case: Case, run: int) -> str:
    """It covers what the model saw, so a changed rule or node is judged again."""
    return _digest([run, case.node.id, case.question])


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]
