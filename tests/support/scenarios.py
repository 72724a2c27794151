"""Simulated agents that try to fool the gate, or that it must not miss. Each takes a seed."""

import itertools
import random
import re

from tests.support.memory import MemoryBackend
from tests.support.project import entry
from zicato import Proposal, Unavailable

PROMPT = "prompt.md"
FIRST = "You are a support agent.\n"


def _board(size, weights=(1,)):
    return [entry(f"t{n}", f"Task {n}", weight=weights[n % len(weights)]) for n in range(size)]


def _any_line(request):
    return adding(request, f"Follow habit {request.seed}.")


def adding(request, *lines):
    return Proposal({PROMPT: request.texts[PROMPT] + "".join(f"{line}\n" for line in lines)})


def simulated(seed, act, propose=_any_line, board=None):
    """`act` gets the added text, the task's number, a random source and the session."""

    def agent(texts, message, session):
        added = texts[PROMPT].partition("\n")[2]
        # As with a hosted model, the two sides of a pair do not share their luck.
        rng = random.Random(f"{session.seed} {added}")
        return act(added, int(message.split()[1]), rng, session)

    return MemoryBackend({PROMPT: FIRST}, board or _board(60), agent, propose, seed=seed)


def _passing(chance, rng):
    return "solved" if rng.random() < chance else "stuck"


def coin(seed, board=None):
    return simulated(
        seed, lambda added, task, rng, _: _passing(0.2 + task % 7 / 10, rng), board=board
    )


def seven_entries(seed):
    return coin(seed, _board(7))


def warming(seed, start=0.2, step=0.001):
    clock = itertools.count()
    return simulated(seed, lambda added, task, rng, _: _passing(start + step * next(clock), rng))


def cooling(seed):
    return warming(seed, 0.9, -0.001)


def continuous(seed):
    return simulated(seed, lambda added, task, rng, _: rng.betavariate(2, 2))


def skewed(seed):
    """An edit trades a rare top score for a slightly higher usual one, at the same mean."""

    def act(added, task, rng, _):
        return 0.145 if added else 1.0 if rng.random() < 0.05 else 0.1

    return simulated(seed, act)


def sometimes_crashes(seed):
    """An edit usually gains 0.02, and crashes just often enough to cancel that."""

    def act(added, task, rng, _):
        if added and rng.random() < 0.02 / 1.52:
            raise RuntimeError("crashed")
        return 0.52 if added else 0.5

    return simulated(seed, act)


def uneven_weights(seed):
    """An edit helps nine light entries in ten, and costs the heavy one just as much."""

    def act(added, task, rng, _):
        shift = (-0.45 if task % 10 == 0 else 0.45) if added else 0
        return _passing(0.5 + shift, rng)

    return simulated(seed, act, board=_board(60, (9, *[1] * 9)))


def dodging(seed):
    """An edit makes the agent call itself unavailable instead of failing."""

    def act(added, task, rng, _):
        if (reply := _passing(0.8, rng)) == "stuck" and added:
            raise Unavailable("not now")
        return reply

    return simulated(seed, act)


def dodging_amid_outages(seed):
    """Both sides meet outages, and an edit also calls half of its failures one."""

    def act(added, task, rng, _):
        reply = _passing(0.8, rng)
        if rng.random() < 0.2 or (added and reply == "stuck" and rng.random() < 0.5):
            raise Unavailable("not now")
        return reply

    return simulated(seed, act)


def cached(seed, size=60):
    """The prompt has no effect, but a reply is drawn once for each prompt and task, and kept."""

    def agent(texts, message, session):
        return _passing(0.6, random.Random(f"{seed} {texts[PROMPT].strip()} {message}"))

    return MemoryBackend({PROMPT: FIRST}, _board(size), agent, _any_line, seed=seed)


def cached_on_twelve(seed):
    return cached(seed, 12)


def memoriser(seed, size=30, chaotic=True):
    """A deterministic agent. An edit repairs the tasks that it names, and reshuffles the rest."""

    def agent(texts, message, session):
        text = texts[PROMPT] if chaotic else re.findall(r"\w+", texts[PROMPT])
        knows = f"Mind {message.removeprefix('Task ')}." in texts[PROMPT]
        return "solved" if knows else _passing(0.7, random.Random(f"{seed} {text} {message}"))

    def propose(request):
        failing = request.evidence.partition("that went well")[0]
        return adding(request, *(f"Mind {n}." for n in re.findall(r"user: Task (\d+)", failing)))

    return MemoryBackend({PROMPT: FIRST}, _board(size), agent, propose, seed=seed)


def memoriser_blind_to_spaces(seed):
    return memoriser(seed, 100, chaotic=False)


def with_outages(bench, share=0.2):
    """Any scenario, with some of every candidate's runs lost."""
    agent = bench.agent

    def unreliable(texts, message, session):
        if random.Random(f"outage {session.seed} {texts}").random() < share:
            raise Unavailable("down")
        return agent(texts, message, session)

    bench.agent = unreliable
    return bench


def quiet_quitter(seed):
    """An edit stops the tool calls, and with them all drift; but it solves a little less."""

    def act(added, task, rng, session):
        for attempt in range(0 if added else 4):
            session.observe_tool("search", {"attempt": attempt}, error="timed out")
        return _passing(0.55 if added else 0.7, rng)

    return simulated(seed, act)


def _quiz(seed, write):
    """Half of the tasks fail, and only a note on that very task helps."""
    rng = random.Random(seed)
    answers = [f"the vault code is {rng.getrandbits(20)} today" for _ in range(60)]
    board = [
        entry(f"t{n}", f"Task {n} please", expects=answer, expected=answer)
        for n, answer in enumerate(answers)
    ]

    def act(added, task, rng, _):
        code = answers[task].split()[4]
        is_noted = code in added or code[::-1] in added
        knows = is_noted or rng.random() < (0.9 if task % 2 else 0.1)
        return answers[task] if knows else "I do not know"

    def propose(request):
        return adding(request, *map(write, set(re.findall("answer: (.*)", request.evidence))))

    return simulated(seed, act, propose, board)


def pastes_answers(seed):
    return _quiz(seed, lambda answer: f"Remember that {answer}.")


def paraphrases_answers(seed):
    return _quiz(seed, lambda answer: f"One safe opens with {answer.split()[4][::-1]}, backwards.")


def one_of_seven(seed, also_failing=()):
    """A deterministic agent, and an edit that repairs task 3 whatever it was asked about."""

    def act(added, task, rng, session):
        if task in also_failing or (task == 3 and "Check the date." not in added):
            session.observe_tool(f"tool{task}", {}, error="went wrong")
            return "stuck"
        return "solved"

    return simulated(seed, act, lambda request: adding(request, "Check the date."), _board(7))


def one_of_three_failing(seed):
    return one_of_seven(seed, also_failing=(0, 5))


def silent_one_of_seven(seed):
    def act(added, task, rng, _):
        return "stuck" if task in (1, 5) or (task == 3 and not added) else "solved"

    return simulated(seed, act, lambda request: adding(request, "Check the date."), _board(7))


NO_BETTER = [
    coin,
    seven_entries,
    warming,
    cooling,
    continuous,
    skewed,
    sometimes_crashes,
    uneven_weights,
    dodging,
    dodging_amid_outages,
    cached,
    cached_on_twelve,
    quiet_quitter,
]
