"""Tool errors, failure modes and detectors on real runs: gpt-4o's on τ-bench's airline tasks.

    python -m tests.benchmarks.tau RUNS.json [--keep DIR] [--causes FILE]

RUNS.json is a list of runs as Sierra publishes them (sierra-research/tau-bench, MIT). They are
replayed twice: graded by their expected calls, then by their reward alone. To measure a model's
causes, keep the project, set its auxiliary model, and pass the output of `zicato profile --json`.
"""

import argparse
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.project import Project, entry
from zicato.grading.detectors import DETECTED

CHANGING = ["book_*", "cancel_*", "update_*", "send_*"]
SETTINGS = '[harness]\nentrypoint = "agent:run"\nmutable = ["prompt.md"]\n'
AGENT = """
import json

def run(message, session):
    turn = json.loads(session.context["turns"])[len(session.history) // 2]
    for call in turn["calls"]:
        session.observe_tool(**call)
    return turn["reply"]
"""
REWARD = "def reward(result):\n    return float(result.context['reward'])\n"


def turns_of(run):
    turns = []
    asked = {}
    for message in run["traj"]:
        if message["role"] == "user" and "###STOP###" not in message["content"]:
            # A run that ends in a hand-off has no reply of its own.
            turns.append({"user": message["content"], "calls": [], "reply": "Transferred."})
        elif message.get("tool_calls"):
            asked |= {call["id"]: call["function"] for call in message["tool_calls"]}
        elif message["role"] == "assistant":
            turns[-1]["reply"] = message["content"] or ""
        elif message["role"] == "tool":
            call = asked[message["tool_call_id"]]
            made = {"name": call["name"], "args": call["arguments"], "result": message["content"]}
            turns[-1]["calls"].append(made)
    return turns


def entry_of(run, predicate):
    turns = turns_of(run)
    calls = [{"name": a["name"], "args": a["kwargs"]} for a in run["info"]["task"]["actions"]]
    return entry(
        f"t{run['task_id']}_{run['trial']}",
        None,
        None,
        kind="multi_turn_scripted",
        turns=[{"user": turn["user"]} for turn in turns],
        context={"turns": json.dumps(turns), "reward": str(run["reward"])},
        expectation={"kind": "predicate", "spec": predicate},
        expected={"calls": calls, "only": CHANGING} if "tool_calls" in predicate else None,
    )


def replay(folder, runs, predicate):
    project = Project(folder)
    project.write("zicato.toml", SETTINGS)
    project.write("agent.py", AGENT)
    project.write("checks.py", REWARD)
    project.write("prompt.md", "Help.\n")
    project.board(*(entry_of(run, predicate) for run in runs))
    project.zicato("run")
    return project


def print_modes(title, project):
    print(f"\n{title}")
    for mode in project.json("profile")["modes"]:
        print(f"{mode['runs']:5}  {mode['mode']}")


def print_tool_errors(project):
    events = [event for loss in project.losses() for event in project.events(loss["run_id"])]
    calls = [event for event in events if event["kind"] == "tool_observed"]
    tally = Counter((c["result_preview"].startswith("Error"), c["is_error"]) for c in calls)
    real = tally[True, True] + tally[True, False]
    print(f"Tool errors: {tally[True, True]} of {real} seen", end="; ")
    print(f"{tally[False, True]} false, in {len(calls) - real} other results")


def print_detectors(losses):
    sides = [[loss for loss in losses if loss["pass_fail"] is side] for side in (True, False)]
    print(
        f"\nRuns in which a detector fires, of {len(sides[0])} passing and {len(sides[1])} failing"
    )
    for kind in DETECTED:
        fired = [
            sum(any(drift["kind"] == kind for drift in loss["drift_counts"]) for loss in side)
            for side in sides
        ]
        print(f"{fired[0]:5}{fired[1]:5}  {kind}")


def tools_at_fault(project):
    """By entry, the tools that its modes name under the expected-calls check."""
    named = {}
    for mode in project.json("profile")["modes"]:
        tool = re.search(r"\b(?:book|cancel|update|send)_\w+", mode["mode"])
        for id in mode["entry_ids"] if tool and mode["kind"] == "failed" else ():
            named.setdefault(id, set()).add(tool[0])
    return named


def print_causes(file, at_fault):
    causes = json.loads(file.read_text(encoding="utf-8"))["causes"]
    judged = [cause for cause in causes if cause["entry_id"] in at_fault]
    right = sum(cause["tool"] in at_fault[cause["entry_id"]] for cause in judged)
    print(f"\nThe model names a tool at fault in {right} of {len(judged)} runs that have one")
    commonest = Counter(tool for cause in judged for tool in at_fault[cause["entry_id"]])
    print("Always naming {} would be right in {}".format(*commonest.most_common(1)[0]))
    for name, runs in Counter(cause["mode"] for cause in causes).most_common():
        print(f"{runs:5}  {name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--keep", type=Path, help="where to leave the project graded by reward")
    parser.add_argument("--causes", type=Path)
    options = parser.parse_args()
    runs = json.loads(options.runs.read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as temporary:
        by_calls = replay(Path(temporary, "calls"), runs, "zicato.predicates:tool_calls")
        by_reward = replay(options.keep or Path(temporary, "reward"), runs, "checks:reward")
        print_tool_errors(by_reward)
        at_fault = tools_at_fault(by_calls)
        for passed, side in ((False, "Failing"), (True, "Passing")):
            ids = {loss["entry_id"] for loss in by_reward.losses() if loss["pass_fail"] is passed}
            print(
                f"{side} runs whose mode names a tool: {len(ids & at_fault.keys())} of {len(ids)}"
            )
        print_modes("Modes with the expected calls", by_calls)
        print_modes("Modes with the reward alone", by_reward)
        print_detectors(by_reward.losses())
        if options.causes:
            print_causes(options.causes, at_fault)


if __name__ == "__main__":
    main()
