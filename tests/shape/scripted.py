"""Scripted models, as `module:callable`. It is copied into each test's project."""

import json
import os
import re
import time


def _note(name):
    if path := os.environ.get("SCRIPTED_CALLS"):
        with open(path, "a") as file:
            print(name, file=file)


def next_step(prompt, turn):
    commands = json.JSONDecoder().raw_decode(prompt[prompt.index("Run [") + 4 :])[0]
    return f"Trying.\n<shell>{commands[turn]}</shell>" if turn < len(commands) else "Finished."


def agent(system, user, model):
    _note("agent")
    if "STALL" in user:
        time.sleep(3)
    return next_step(user, user.count("\n\nassistant: "))


def grade(prompt):
    facts = json.loads(re.search(r"<measurements-\w+>\n(.*)\n</", prompt)[1])
    criteria = re.findall(r"^(\d+)\. (.*)", prompt.partition("The trial:")[0], re.M)
    return {
        "score": 0.0 if "harsh" in prompt else 1.0 if facts.get("first_try") else 0.5,
        "reasoning": "scripted",
        "completed": facts["terminal_reason"] == "completed",
        "first_command": None,
        "first_command_existed": True,
        "invented_commands": ["the judge's guess"],
        "fallback_to_sql": False,
        "criteria": [{"criterion": int(n), "met": "never" not in text} for n, text in criteria],
    }


def judge(system, user, model):
    _note("judge")
    if "GARBLE" in user and os.environ.get("GARBLING"):
        return "I would rather not say."
    return json.dumps(grade(user))


def doubter(system, user, model):
    return json.dumps(grade(user) | {"score": 0.0, "completed": False})


def learner(system, user, model):
    """Guesses at a command unless the help that it reads names the real one."""
    turn = user.count("\n\nassistant: ")
    word = re.search(r"about (\w+)", user)[1]
    verb = "search" if "Find text with `notes search`" in user else "find"
    steps = ["notes --help", f"notes {verb} {word}"]
    return f"<shell>{steps[turn]}</shell>" if turn < 2 else user.rpartition("user: ")[2]


def propose(request):
    import zicato

    if "`notes find` does not exist" not in request.evidence:
        return None
    text = request.texts["help.txt"] + "Find text with `notes search`.\n"
    return zicato.Proposal({"help.txt": text}, "Agents expect a find command.")
