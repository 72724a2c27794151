"""The tasks: an agent's files, a board, and test cases that no optimiser sees.

FOLDER holds train.csv and test.csv of Banking77 (labelled by PolyAI, CC BY 4.0) for `route` and
`chat`. For `code`, it is a task file of BIG-Bench Hard (Suzgun et al., 2022; MIT).
"""

import csv
import importlib
import json
import random
from dataclasses import dataclass, field
from statistics import fmean

ROUTE_BRIEF = """\
The agent sends each customer message to one tool. Each line of tools.md is `name: description`.
A small sentence-embedding model compares the message with every description, and the closest wins.
That model takes no instructions, and never sees the names. Make the descriptions better, so that
new messages get to the right tool. Every tool keeps its name and has exactly one line.
"""
CODE_BRIEF = """\
The agent is the Python function `solve(question)` in solver.py. It calls no model, and may use only
the standard library. It must return the right answer as a string, in the form of the reference
answers. Make it answer new questions of the same kind.
"""
CHAT_BRIEF = """\
The agent is a very small chat model (135 million parameters) that sorts a bank's customer messages
into queues. prompt.md is its system prompt. Each line of examples.jsonl, `{{"input": ..., "output":
...}}`, is shown to it as an earlier exchange. Its reply is held to one of these words: {queues}.
Make it sort new messages rightly.
"""
NAIVE_SOLVER = '''\
def solve(question):
    """Answer one question."""
    return "(A)" if "Options:" in question else str(question.count(",") + 1)
'''
QUEUES = {
    "pin": ["change_pin", "pin_blocked"],
    "refund": ["request_refund", "refund_not_showing_up"],
    "currency": ["exchange_rate", "exchange_via_app", "fiat_currency_support"],
    "identity": ["verify_my_identity", "why_verify_identity", "unable_to_verify_identity"],
    "security": ["lost_or_stolen_card", "compromised_card", "lost_or_stolen_phone"],
    "delivery": ["card_arrival", "card_delivery_estimate"],
    "cash": ["declined_cash_withdrawal", "wrong_amount_of_cash_received", "atm_support"],
    "transfer": ["failed_transfer", "pending_transfer", "cancel_transfer"],
    "account": ["terminate_account", "edit_personal_details", "age_limit"],
}


@dataclass
class Task:
    agent: str  # a module of this folder
    files: dict  # as the agent starts
    editable: list
    brief: str
    board: list  # of (input, answer)
    test: list
    options: dict = field(default_factory=dict)  # for the agent's `answer`
    spare: list = field(default_factory=list)  # more cases, for a scripted proposer's knowledge

    def answer(self, texts, message, seed=0):
        module = importlib.import_module(f"tests.benchmarks.field.{self.agent}")
        return module.answer(self.files | texts, message, seed, **self.options)

    def accuracy(self, texts):
        """In points, on the test cases. A noisy agent gets each three times."""
        cases = self.test * (3 if self.options.get("noise") else 1)
        passes = (self.answer(texts, case[0], seed) == case[1] for seed, case in enumerate(cases))
        return 100 * fmean(passes)


def route(folder, seed):
    """30 intents as tools that are described by their names alone; five messages of each."""
    rng = random.Random(f"route {seed}")
    train = _messages(folder / "train.csv")
    tools = sorted(rng.sample(sorted({intent for _, intent in train}), 30))
    board = _balanced(train, tools, 5, rng)
    lines = "".join(f"{tool}: {tool.replace('_', ' ')}\n" for tool in tools)
    test = [case for case in _messages(folder / "test.csv") if case[1] in tools]
    spare = [case for case in train if case[1] in tools and case not in board]
    return Task("router", {"tools.md": lines}, ["tools.md"], ROUTE_BRIEF, board, test, spare=spare)


def code(path, seed):
    """Two fifths of the questions are the board."""
    cases = [(case["input"], case["target"]) for case in json.loads(path.read_text())["examples"]]
    random.Random(f"code {seed}").shuffle(cases)
    size = 2 * len(cases) // 5
    files = {"solver.py": NAIVE_SOLVER}
    return Task("solver", files, ["solver.py"], CODE_BRIEF, cases[:size], cases[size:])


def chat(folder, seed):
    """Five queues, with 30 messages of each on the board and 80 in the test."""
    rng = random.Random(f"chat {seed}")
    queues = sorted(rng.sample(sorted(QUEUES), 5))
    queue_of = {intent: queue for queue in queues for intent in QUEUES[queue]}

    def sample(name, each):
        cases = [(text, queue_of.get(intent)) for text, intent in _messages(folder / name)]
        return _balanced(cases, queues, each, rng)

    listed = ", ".join(queues)
    files = {
        "prompt.md": f"Sort the customer's message into one of these queues: {listed}.\n",
        "examples.jsonl": "",
        "queues.txt": "\n".join(queues),
    }
    editable = ["prompt.md", "examples.jsonl"]
    brief = CHAT_BRIEF.format(queues=listed)
    return Task("chat", files, editable, brief, sample("train.csv", 30), sample("test.csv", 80))


SORTS = {"route": route, "code": code, "chat": chat}


def _messages(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [(" ".join(row["text"].split()), row["category"].lower().rstrip("?")) for row in rows]


def _balanced(cases, answers, each, rng):
    chosen = []
    for answer in answers:
        chosen += rng.sample([case for case in cases if case[1] == answer], each)
    rng.shuffle(chosen)
    return chosen
