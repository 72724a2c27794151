"""`judges eval`: collecting each provider's judgements on some evals, and reporting on them."""

import asyncio
import contextlib
import hashlib
import random
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson
from filelock import FileLock, Timeout

from zicato.base.errors import InvalidInput, Refused, TryLater, Unavailable, ZicatoError
from zicato.base.events import Usage
from zicato.base.files import write_atomic
from zicato.base.logs import log
from zicato.base.text import one_line
from zicato.contract.schema import validate
from zicato.contract.settings import Models, ModelSettings, read_settings
from zicato.grading.judging import Judgement
from zicato.judge_evals.rules import Question, ask_model, decide_by_code
from zicato.judge_evals.scores import EvalReport, JudgedCase, JudgementOrError, as_json, score_eval
from zicato.judge_evals.suites import Case, Eval
from zicato.models.calls import ModelSpec
from zicato.models.gateway import BadReply, Gateway
from zicato.runner.budget import Budget
from zicato.runner.opening import require_prices
from zicato.runner.paid import ResultStore, total_usd, work_through
from zicato.workspace.journal import Journal, LineFile
from zicato.workspace.store import Workspace

CODE = "code"  # stands in for the provider where a rule needs none
ERROR_LENGTH = 300  # characters of an error that a report keeps

# What one request may hold. The last two are structured-context's limits.
MAX_NODES = 8  # few, since a garbled reply loses them all
MAX_QUESTIONS = 40
MAX_CHARACTERS = 128_000

ShowProgress = Callable[[str, Budget], None]
CaseBundle = list[JudgedCase]  # cases that show the same material, which is then sent only once


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    runs: int = 3
    per_node: bool = False
    concurrency: int = 32
    max_usd: float | None = None
    fresh: bool = False


@dataclass(frozen=True)
class _ProviderEval:
    """The cases of one eval that need a model, as one provider judges them."""

    eval: str
    provider: str
    cases: Sequence[JudgedCase]
    store: ResultStore


@dataclass(frozen=True)
class _PlannedRequest:
    job: _ProviderEval
    run: int
    bundles: Sequence[CaseBundle]


def evaluate(
    evals: Sequence[Eval],
    providers: Sequence[str],
    workspace: Workspace,
    options: EvalOptions,
    show: ShowProgress = lambda phase, budget: None,
) -> list[EvalReport]:
    specs = {name: read_provider(name, workspace.root).spec() for name in providers}
    for_models = [eval for eval in evals if any(case.question for case in eval.cases)]
    if for_models and not providers:
        raise InvalidInput(
            f"{for_models[0].name} needs a model: give --provider PROVIDER/MODEL, "
            "or only --check the files"
        )
    reports = [
        score_eval(eval.name, CODE, cases)
        for eval in evals
        if (cases := _judged_by_code(eval, options.runs))
    ]
    if not for_models:
        return reports

    gateway = Gateway(specs)
    budget = Budget.of_dollars(options.max_usd)
    folder = workspace.path / "judges"
    write_atomic(folder / ".gitignore", b"*\n")
    with contextlib.ExitStack() as stores:
        jobs = [
            stores.enter_context(_opened(eval, provider, spec, folder, budget, options))
            for eval in for_models
            for provider, spec in specs.items()
        ]
        asyncio.run(_ModelJudging(gateway, budget, options, show).complete(jobs))
        by_model = [score_eval(job.eval, job.provider, job.cases, job.store.spent) for job in jobs]
        names = [eval.name for eval in evals]
        reports = sorted([*by_model, *reports], key=lambda report: names.index(report.eval))
        write_atomic(folder / "last.json", orjson.dumps(as_json(reports)))
    return reports


def read_provider(provider: str, root: Path) -> ModelSettings:
    """A model as zicato.toml would name it, or the role that it has there."""
    if provider not in Models.model_fields:
        return validate(ModelSettings, provider, "--provider")
    settings: ModelSettings | None = getattr(read_settings(root).models, provider)
    if settings is None:
        raise InvalidInput(f"--provider {provider}: zicato.toml sets no models.{provider}")
    return settings


def _judged_by_code(eval: Eval, runs: int) -> list[JudgedCase]:
    """Call it outside any event loop, since an async python judge needs one of its own."""

    def result(case: Case) -> JudgementOrError:
        try:
            return decide_by_code(case.rule, case.node)
        except (Exception, SystemExit) as error:
            return one_line(f"the judge raised {type(error).__name__}: {error}", ERROR_LENGTH)

    cases = [case for case in eval.cases if not case.question]
    with eval.space.imports():
        return [JudgedCase(case, [result(case) for _ in range(runs)]) for case in cases]


@contextlib.contextmanager
def _opened(
    eval: Eval, provider: str, spec: ModelSpec, folder: Path, budget: Budget, options: EvalOptions
) -> Iterator[_ProviderEval]:
    """Its store outlives the command only if that does not finish. The next one then resumes."""
    conditions: list[object] = [eval.name, provider, spec.model, spec.base_url, options.per_node]
    if spec.params:
        conditions.append(sorted(spec.params.items()))
    home = folder / _digest(conditions)
    try:
        lock = FileLock(home.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        raise TryLater("the same eval is already running in this workspace") from None
    with lock:
        ledger = home.with_suffix(".jsonl")
        if options.fresh:
            shutil.rmtree(home, ignore_errors=True)
            ledger.unlink(missing_ok=True)
        home.mkdir(exist_ok=True)
        with contextlib.closing(Journal(home)) as journal:
            store = ResultStore(journal, budget)
            budget.count_earlier(store.spent)  # the cap is for the whole eval
            _take_over_ledger(ledger, store)
            if store.results:
                judgements = len(store.results)
                log.info("resuming; --fresh starts again", eval=eval.name, judgements=judgements)
            cases = [
                JudgedCase(case, ["not judged" for _ in range(options.runs)])
                for case in eval.cases
                if case.question
            ]
            yield _ProviderEval(eval.name, provider, cases, store)
        shutil.rmtree(home)


def _take_over_ledger(path: Path, store: ResultStore) -> None:
    """The first release kept an unfinished eval in a file of this form, and not in a journal."""
    calls = []
    judged: dict[str, dict[str, object]] = {}
    try:
        for line in map(orjson.loads, LineFile(path).whole_lines().splitlines()):
            if "usage" in line:
                calls.append(Usage(**line["usage"]))
            else:
                judged |= line["judged"]
    except (ValueError, TypeError, KeyError):
        raise ZicatoError(f"{path} is damaged; start again with --fresh") from None
    for key, judgement in judged.items():
        store.keep(key, judgement)
    for usage in calls:
        store.charge(usage)
    path.unlink(missing_ok=True)


class _ModelJudging:
    def __init__(
        self, gateway: Gateway, budget: Budget, options: EvalOptions, show: ShowProgress
    ) -> None:
        self.gateway = gateway
        self.budget = budget
        self.options = options
        self.show = show
        self._refuse_logprobs: set[str] = set()  # providers; reasoning models do

    async def complete(self, jobs: Sequence[_ProviderEval]) -> None:
        """Fill in the result of each case in each run: from the store, or else by asking."""
        requests = [
            _PlannedRequest(job, run, bundles)
            for job in jobs
            for run in range(self.options.runs)
            for bundles in _pack(_fill_from_store(job, run), run, self.options.per_node)
        ]
        self.budget.expected = len(requests)
        try:
            if self.budget.is_capped:
                require_prices(self.gateway, self.gateway.specs)
            await work_through(
                self._send, requests, self.budget, concurrency=self.options.concurrency
            )
        finally:
            await self.gateway.close()

    async def _send(self, request: _PlannedRequest) -> float | None:
        cases = [judged for bundle in request.bundles for judged in bundle]
        calls: list[Usage] = []
        try:
            judgements = await self._ask(request, calls)
        except (BadReply, Unavailable) as error:
            for judged in cases:
                judged.results[request.run] = one_line(str(error), ERROR_LENGTH)
        else:
            for judged, judgement in zip(cases, judgements, strict=True):
                judged.results[request.run] = judgement
                request.job.store.keep(_key(judged.case, request.run), vars(judgement))
        self.budget.finished += 1
        self.show("judging", self.budget)
        return total_usd(calls)

    async def _ask(self, request: _PlannedRequest, calls: list[Usage]) -> list[Judgement]:
        provider = request.job.provider
        logprobs = provider not in self._refuse_logprobs
        try:
            return await ask_model(
                self.gateway,
                provider,
                [[_question(judged) for judged in bundle] for bundle in request.bundles],
                request.job.store.judge_caller(calls),
                packed=not self.options.per_node,
                logprobs=logprobs,
            )
        except (BadReply, Refused) as error:
            if not logprobs or "logprob" not in str(error).lower():
                raise
        self._refuse_logprobs.add(provider)
        return await self._ask(request, calls)


def _fill_from_store(job: _ProviderEval, run: int) -> list[JudgedCase]:
    """Returns the cases that still lack a judgement in this run."""
    stored = job.store.results
    missing = []
    for judged in job.cases:
        if stored and (fields := stored.get(_key(judged.case, run))):
            judged.results[run] = Judgement(**fields)
        else:
            missing.append(judged)
    return missing


def _pack(cases: Sequence[JudgedCase], seed: int, per_node: bool) -> Iterator[list[CaseBundle]]:
    """The cases of each request."""
    bundles: dict[object, CaseBundle] = defaultdict(list)
    for judged in cases:
        if _question(judged).rubric:
            yield [[judged]]
        else:
            bundles[judged.case.node.id, _question(judged).parts].append(judged)
    # People list nodes by label, so the order of a file would give labels away.
    order = sorted(bundles.values(), key=lambda bundle: bundle[0].case.node.id)
    random.Random(seed).shuffle(order)
    most_nodes = 1 if per_node else MAX_NODES
    pack: list[CaseBundle] = []
    questions = 0
    characters = 0
    for bundle in order:
        question = _question(bundle[0])
        more = len(bundle) * len(question.parts)
        full = questions + more > MAX_QUESTIONS or characters + question.size > MAX_CHARACTERS
        if pack and (full or len(pack) == most_nodes):
            yield pack
            pack = []
            questions = 0
            characters = 0
        pack.append(bundle)
        questions += more
        characters += question.size
    if pack:
        yield pack


def _question(judged: JudgedCase) -> Question:
    assert judged.case.question, "a case without one is judged by code"
    return judged.case.question


def _key(case: Case, run: int) -> str:
    """It covers what the model saw, so a changed rule or node is judged again."""
    return _digest([run, case.node.id, case.question])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]
