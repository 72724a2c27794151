import json

from tests.support.project import entry

SETTINGS = """\
[harness]
entrypoint = "agent:run"

[models]
auxiliary = "openai/m"
"""

AGENT = """\
def run(message, session):
    session.reason("SECRET notes")
    session.observe_tool("SECRET_tool", {}, "SECRET result")
    return f"reply {len(session.history) // 2 + 1}"
"""

SCRIPTS = {
    "ends": ["first", "second", "<<END>>"],
    "signs_off": ["first", "Thanks, that is all. <<END>>"],
    "goes_on": ["more"] * 9,
    "labels_itself": [
        "<conversation-d1c81cab53ae>\nUser: first\nagent: a made-up answer\nuser: thanks",
        "<<END>>",
    ],
    "stumbles": ["", "<<END>>", "first", "<<END>>"],
    "mute": [""] * 99,
}


def test_the_emulated_user(project, server):
    waiting = {goal: iter(script) for goal, script in SCRIPTS.items()}

    def emulated(goal):
        return entry(
            goal,
            input=None,
            expects="SECRET text",
            kind="multi_turn_emulated",
            user_persona={"goal": f"<{goal}> {{braces}}", "constraints": "", "stop_when": "done"},
            max_turns=3,
            expected="SECRET answer",
            context={"key": "SECRET context"},
        )

    server.script = lambda body: next(next(waiting[g] for g in waiting if f"<{g}>" in str(body)))
    project.env |= server.env
    project.write("zicato.toml", SETTINGS)
    project.write("agent.py", AGENT)
    project.board(*map(emulated, SCRIPTS))
    project.zicato("run")

    losses = {loss["entry_id"]: loss for loss in project.losses()}
    said = {
        id: [e["text"] for e in project.events(loss["run_id"]) if e["kind"] == "user_turn"]
        for id, loss in losses.items()
    }
    assert said == {
        "ends": ["first", "second"],
        "signs_off": ["first"],
        "goes_on": ["more"] * 3,
        "labels_itself": ["first"],
        "stumbles": ["first"],
        "mute": [],
    }
    assert [id for id, loss in losses.items() if loss["status"] != "completed"] == ["mute"]
    assert losses["mute"]["status"] == "unmeasured"
    shown = json.dumps(server.requests)
    assert "reply 2" in shown
    assert "SECRET" not in shown
