"""Stands in for `claude -p`: it runs the prompt's commands, and prints stream-json lines.

The lines follow the documented shape. It has no model and no sandbox, and ignores --max-turns
when the prompt says RUNAWAY. It denies a command that has the word "denied" in it, and one with
"nosandbox" or "noshell" fails before it starts.
"""

import json
import os
import subprocess
import sys
import time

arguments = sys.argv[1:]
prompt = sys.argv[-1]
model, cap = (arguments[arguments.index(flag) + 1] for flag in ("--model", "--max-turns"))
commands = json.JSONDecoder().raw_decode(prompt[prompt.index("Run [") + 4 :])[0]
USAGE = {"input_tokens": 10, "cache_read_input_tokens": 900, "output_tokens": 30}
OBSTACLES = {
    "denied": "Permission to use Bash has been denied.",
    "nosandbox": "Exit code 1\nbwrap: No permissions to create new namespace",
    "noshell": "Exit code 126\nsome new way of failing",
}
denials = []


def show(type, **fields):
    print(json.dumps({"type": type, "session_id": "s1", **fields}), flush=True)


def speak(turn, block):
    message = {"id": f"msg_{turn}", "model": model, "content": [block], "usage": USAGE}
    show("assistant", message=message, parent_tool_use_id=None)


def finish(turns, subtype="success", is_error=False, **fields):
    usage = {name: tokens * turns for name, tokens in USAGE.items()}
    fields |= {"num_turns": turns, "usage": usage, "total_cost_usd": 0.25 * turns}
    show("result", subtype=subtype, is_error=is_error, permission_denials=denials, **fields)
    sys.exit(is_error)


def run(command, id):
    """Its output, and whether it failed."""
    if "denied" in command:
        denials.append({"tool_name": "Bash", "tool_use_id": id, "tool_input": {"command": command}})
    for word, message in OBSTACLES.items():
        if word in command:
            return message, True
    script = f". '{os.environ['CLAUDE_ENV_FILE']}'\nexec 2>&1\n{command}"
    done = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        return f"Exit code {done.returncode}\n{done.stdout}", True
    return done.stdout, False


if "CRASH" in prompt:
    sys.exit("error: the sandbox could not start")
show("system", subtype="init", model=model, tools=["Bash"], arguments=arguments)
print("a line that is not JSON")
if "OUTAGE" in prompt:
    finish(0, is_error=True, api_error_status=529, result="API Error: Overloaded")
for turn, command in enumerate(commands):
    if turn == int(cap) and "RUNAWAY" not in prompt:
        finish(turn, "error_max_turns", is_error=True)
    speak(turn, {"type": "text", "text": "Trying."})
    speak(
        turn, {"type": "tool_use", "id": f"t{turn}", "name": "Bash", "input": {"command": command}}
    )
    text, failed = run(command, f"t{turn}")
    result = {"type": "tool_result", "tool_use_id": f"t{turn}", "content": text}
    show("user", message={"content": [result | {"is_error": failed}]})
    show("rate_limit_event")
if "RUNAWAY" in prompt:
    time.sleep(60)
speak(len(commands), {"type": "text", "text": "Finished."})
finish(len(commands) + 1, result="Finished.")
