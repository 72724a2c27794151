"""A scripted judge, and suites for it to judge."""

import json
import math
import re

from tests.support.server import Say

_SUBJECT = re.compile(r"^Subject \d+:\n<(subject-\w+)>\n(.*?)\n</\1>", re.S | re.M)
_QUESTION = re.compile(r"^Question (\d+), on subject (\d+)\. Rule (\S+): (.*)", re.M)

POLITE = {"id": "polite", "mode": "inline", "body": "The agent is polite."}


def prompt_of(body):
    return body["messages"][-1]["content"]


def subjects_of(body):
    return [text for _, text in _SUBJECT.findall(prompt_of(body))]


def fails_if_rude(subject, rule, wording):
    return "fail" if "rude" in subject else "pass"


def scripted_judge(decide=fails_if_rude, sure=lambda subject: 0.9):
    """A script for the server. `decide` gets the subject, the rule's name and its wording."""

    def script(body):
        subjects, answers, tokens = subjects_of(body), [], []
        for number, index, rule, wording in _QUESTION.findall(prompt_of(body)):
            subject = subjects[int(index) - 1]
            verdict = decide(subject, rule, wording)
            answers.append({"question": int(number), "evidence": subject[-40:], "verdict": verdict})
            other = "pass" if verdict == "fail" else "fail"
            tokens.append(_token('{"verdict": "', {}))
            tokens.append(_token(verdict, {other: 1 - sure(subject)}))
        return Say(json.dumps({"answers": answers}), logprobs=body.get("logprobs") and tokens)

    return script


def _token(text, others):
    top = [{"token": token, "logprob": math.log(chance)} for token, chance in others.items()]
    return {"token": text, "logprob": math.log(1 - sum(others.values())), "top_logprobs": top}


def chat(id, *replies, **fields):
    events = [step for reply in replies for step in ({"user": "Hello"}, {"agent": reply})]
    return {"id": id, "events": events, **fields}


def write_suite(folder, nodes, expected, rules=(POLITE,), **schema):
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "fixtures.json5": "{spaces: [{name: 's', path: 'nodes.jsonl', schema: 'schema.json'},]}",
        "nodes.jsonl": "".join(json.dumps(node) + "\n" for node in nodes),
        "schema.json": json.dumps({"rules": rules, **schema}),
        "main.json5": f"// Labels.\n{{space: 's', expected: {json.dumps(expected)},}}",
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def numbered_suite(folder, size):
    """Every third agent is rude, and is labelled so."""
    nodes = [chat(f"n{n}", f"{'kind' if n % 3 else 'rude'} reply {n}") for n in range(size)]
    labels = {f"n{n}": "pass" if n % 3 else "fail" for n in range(size)}
    return write_suite(folder, nodes, {"polite": labels})
