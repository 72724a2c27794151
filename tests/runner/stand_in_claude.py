"""Plays the `claude` program: it finds CLAUDE.md files as that does, and prints its line shapes."""

import json
import re
import sys
from pathlib import Path

MODEL = "claude-haiku-4-5"


def say(type, **fields):
    print(json.dumps({"type": type, **fields}), flush=True)


def memory():
    folders = [] if "--bare" in sys.argv else [Path.cwd(), *Path.cwd().parents]
    if folders and "--setting-sources" not in sys.argv:
        folders.append(Path.home() / ".claude")
    return [path.read_text() for folder in folders if (path := folder / "CLAUDE.md").exists()]


def append(name, text):
    with open(name, "a") as file:
        file.write(text)
    call = {"type": "tool_use", "id": name, "name": "Edit", "input": {"file_path": name}}
    usage = {"input_tokens": 100, "output_tokens": 1}
    say("assistant", message={"id": name, "model": MODEL, "content": [call], "usage": usage})
    say("user", message={"content": [{"type": "tool_result", "tool_use_id": name}]})


assert {"--print", "stream-json", "--verbose"} <= set(sys.argv), "not asked for stream-json"
task = sys.stdin.read()
say("system", subtype="init", session_id="s1", model=MODEL)
if task == "outage":
    say("result", subtype="success", is_error=True, api_error_status=529, result="Overloaded")
    sys.exit(1)
if task == "crash":
    sys.exit("Error: unknown option")
if found := re.search(r"`(\w+)`", task):
    append("shop.py", f"\n\ndef {found[1]}(prices): ...\n")
    if "CHANGES.md" in "".join(memory()):
        append("CHANGES.md", f"- Add `{found[1]}`.\n")
reply = json.dumps({"memory": memory(), "arguments": sys.argv[1:]})
totals = {MODEL: {"inputTokens": 200, "outputTokens": 40}}
say("result", subtype="success", is_error=False, result=reply, modelUsage=totals)
