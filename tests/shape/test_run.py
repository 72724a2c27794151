import json
import signal
import socket
import time

import psutil
import pytest

from tests.shape import scripted
from tests.shape.support import needs_sandbox, task
from tests.support.server import Fail

pytestmark = needs_sandbox

PRICED = '[models.priced]\nmodel = "anthropic/m"\nusd_per_million = { input = 10000, output = 0 }'


def serve(notes, server):
    def script(body):
        first = body["messages"][0]["content"]
        if first.startswith("Rubric"):
            return scripted.grade(first) | {"tone": "calm"}
        return scripted.next_step(first, len(body["messages"]) // 2)

    server.script = script
    notes.env |= server.env


def by_task(report):
    return {trial["task_id"]: trial for trial in report["trials"]}


def running(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if marker in (p.info["cmdline"] or ())]


def test_a_battery_is_measured_and_judged(notes, server):
    serve(notes, server)
    archived = "notes list --archived | grep -q Soup"
    notes.battery(
        task("right", "notes --help", "notes search invoice", success_criteria=["a", "never b"]),
        task("guess", "notes find x || true", "notes list --json", "notes list"),
        task("round", "grep -r invoice .notes", "notes list"),
        task("does", "cd .notes", "cd ..; notes archive 5", verify=archived),
        task("claims", "notes list", verify=archived),
        task("capped", *["notes list"] * 9),
        task("sealed", "notes show 1", section="holdout"),
        run={
            "models": ["claude-haiku-4-5"],
            "runtime": "builtin",
            "n": 2,
            "turn_cap": 3,
            "max_turns": 4,
        },
        judge={
            "model": "claude-haiku-4-5",
            "required_fields": ["first_command", "tone"],
            "double_score": True,
            "second_model": "scripted:doubter",
        },
    )
    # The second judge leaves out a required field, so nothing is scored; the trials are kept.
    assert "it lacks tone" in notes.zicato("shape", "run", code=1).stderr
    text = notes.read("agent-shape.toml").replace("scripted:doubter", "claude-haiku-4-5")
    notes.write("agent-shape.toml", text)
    server.requests.clear()
    report = notes.run()
    assert len(server.requests) == 2 * 14

    trials = by_task(report)
    assert {id for id in trials if trials[id]["first_try"]} == {"right", "does", "claims", "capped"}
    assert [(call["args"], call["status"]) for call in trials["guess"]["calls"]] == [
        (["find", "x"], 2),
        (["list", "--json"], 2),
        (["list"], 0),
    ]
    assert (trials["does"]["completion"], trials["claims"]["completion"]) == (1, 0)
    capped = trials["capped"]
    assert (capped["turns"], len(capped["calls"]), capped["terminal_reason"]) == (4, 4, "max_turns")
    # The trial that guesses takes four turns. It is done, though not within turn_cap.
    assert (trials["guess"]["completion"], trials["guess"]["under_turn_cap"]) == (1, False)
    assert trials["right"]["under_turn_cap"] and "replies" not in json.dumps(server.requests)
    assert trials["right"]["tokens"] == 3 * 120 and trials["right"]["usd"] > 0
    assert trials["right"]["ratings"][1]["tone"] == "calm"

    tuning = report["tuning"]
    assert (tuning["n_trials"], tuning["mean_score"]) == (12, pytest.approx(10 / 12))
    assert (tuning["total_invented_commands"], tuning["total_fallback_to_sql"]) == (2, 2)
    assert tuning["most_invented_commands"] == {"notes find": 2}
    assert tuning["most_invented_flags"] == {"notes list --json": 2}
    first_try = tuning["metrics"]["first_try"]
    assert 0.3 < first_try["low"] < first_try["value"] == 8 / 12 < first_try["high"] < 0.95
    (right,) = (cell for cell in report["cells"] if cell["task_id"] == "right")
    assert {text: met["value"] for text, met in right["criteria"].items()} == {"a": 1, "never b": 0}
    assert any("invoice 2291" in body["messages"][0]["content"] for body in server.requests)
    assert not (notes.root / "fixtures").exists()

    notes.write("report.json", json.dumps(report))
    page = notes.zicato("shape", "render", "report.json").stdout
    assert "| notes find | 2 |" in page and "agreement: 100% on the score" in page
    assert "Hold-out: 2 trials" in page and "notes show" not in page and "sealed" not in page


def test_resume_pays_only_for_what_changed(notes):
    tasks = [task("a", "notes list"), task("b", "notes list", prompt='GARBLE Run ["notes ls"]')]
    notes.battery(*tasks)
    notes.env["GARBLING"] = "1"
    report = notes.run()
    assert [lost["task_id"] for lost in report["unmeasured"]] == ["b"]
    assert report["tuning"]["mean_score"] == 1 and notes.paid() == {"agent": 4, "judge": 4}
    assert report["usd"] is None and "scripted:judge (no price)" in report["uncounted"]
    plan = notes.zicato("shape", "run", "--dry-run").stdout
    assert "$0.00" not in plan and "does not cover scripted:agent" in plan

    del notes.env["GARBLING"]
    notes.write("before.json", json.dumps(report))
    notes.write("errors.log", "a saved log")
    with (notes.root / ".zicato/shape/checkpoint.jsonl").open("a") as file:
        file.write('{"section": "tun')
    assert notes.run()["tuning"]["mean_score"] == 0.75 and notes.paid() == {"judge": 1}

    # The checkpoint is only a copy. Either it or the journal is enough to resume from.
    checkpoint = notes.root / ".zicato/shape/checkpoint.jsonl"
    checkpoint.unlink()
    assert notes.run()["tuning"]["n_trials"] == 2 and set(notes.trials()) == {"a", "b"}
    assert notes.run("--checkpoint", checkpoint)["tuning"]["n_trials"] == 2 and not notes.paid()

    def left(*arguments):
        plan = notes.run("--dry-run", *arguments)
        return plan["to_run"], plan["to_judge"]

    assert left("--n", "3") == (4, 4)
    notes.battery(*tasks, judge={"rubric": "Be harsh."})
    assert left() == (0, 2)
    notes.battery(task("a", "notes search x"), tasks[1])
    assert left() == (1, 1)
    notes.write("bin/notes", notes.read("bin/notes") + "# changed\n")
    assert left() == (2, 2) and not notes.paid()


def test_a_killed_battery_goes_on(notes):
    notes.battery(task("a", "sleep 0.2; notes list"), run={"n": 3, "concurrency": 1})
    process = notes.start("shape", "run", "--checkpoint", "c.jsonl")
    checkpoint = "c.jsonl"
    while not (notes.root / checkpoint).exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    notes.paid()
    assert notes.run("--checkpoint", checkpoint)["tuning"]["n_trials"] == 3
    assert notes.paid().get("agent", 0) <= 4 and len(notes.read(checkpoint).splitlines()) == 3


def test_a_timeout_ends_everything_and_keeps_the_figures(notes, tmp_path):
    notes.battery(
        task("hang", "notes ls", "setsid sleep 86411 & sleep 86411"),
        run={"timeout_seconds": 4},
        fixture={"cleanup": f"touch {tmp_path}/cleaned"},
    )
    (trial,) = notes.run()["trials"]
    assert (trial["terminal_reason"], trial["turns"], trial["completion"]) == ("timeout", 2, 0)
    assert trial["invented_command"] and (tmp_path / "cleaned").exists()
    assert not running("86411")


def test_a_failed_setup_is_unmeasured_and_costs_nothing(notes):
    notes.battery(task("a", "notes list"), fixture={"setup": "echo no disk >&2; exit 3"})
    report = notes.run(code=1)
    assert report["tuning"]["n_trials"] == 0 and report["tuning"]["mean_score"] is None
    assert report["unmeasured"][0]["reason"] == "the setup failed: exit 3: no disk"
    assert not notes.paid()


def test_eight_failed_setups_stop_it_and_the_message_names_the_cause(notes):
    setup = {"setup": "echo no disk >&2; exit 3"}
    notes.battery(task("a"), fixture=setup, run={"n": 10, "concurrency": 1})
    reason = notes.run(code=1)["stop_reason"]
    assert reason.startswith("8 runs in a row could not be scored")
    assert reason.endswith("the setup failed: exit 3: no disk")


def test_a_silent_model_is_an_outage_and_not_a_timeout(notes):
    notes.battery(task("a", prompt="STALL Run []"), run={"timeout_seconds": 0.3})
    assert "the model gave no answer" in notes.run(code=75)["unmeasured"][0]["reason"]


def test_a_workdir_at_a_fixed_place_is_copied_for_each_trial(notes, tmp_path):
    notes.env["PLACE"] = str(tmp_path)
    setup = 'mkdir -p "$PLACE/shared" && cd "$PLACE/shared" && rm -rf .notes && notes add First'
    notes.battery(
        task("a", "notes add Second; sleep 0.2", verify='[ "$(notes list | wc -l)" = 2 ]'),
        fixture={"setup": setup, "workdir": "$PLACE/shared", "cleanup": 'rm -rf "$PLACE/shared"'},
        run={"n": 3},
    )
    notes.root = tmp_path
    assert notes.run("my notes/agent-shape.toml")["tuning"]["completion_rate"] == 1
    assert not (tmp_path / "shared").exists()


def test_the_dollar_cap_and_a_refused_key_stop_it(notes, server):
    serve(notes, server)
    notes.battery(task("a"), run={"models": ["priced"], "n": 20}, extra=PRICED)
    # One at a time, so that it is certain which trial the cap stops. Each costs a dollar.
    unpriced = notes.zicato("shape", "run", "--max-usd", 3, "--concurrency", 1, code=2)
    assert "no price for scripted:judge" in unpriced.stderr
    report = notes.run("--concurrency", 1, code=1)
    assert report["spent_usd"] == 10 and len(report["unmeasured"]) == 10
    assert "cap of $10" in report["stop_reason"]

    server.script = lambda body: Fail(401)
    report = notes.run("--concurrency", 1, code=1)
    # The trial that reached the cap was kept, and now gets its verdict.
    assert report["tuning"]["n_trials"] == 11 and "refused" in report["stop_reason"]


def test_the_cap_stops_a_long_trial_between_two_calls(notes, server):
    serve(notes, server)
    notes.battery(task("a", *["true"] * 40), run={"models": ["priced"], "n": 2}, extra=PRICED)
    report = notes.run("--max-usd", 3, code=1)  # each call costs a dollar
    assert (report["spent_usd"], len(server.requests), len(report["unmeasured"])) == (3, 3, 2)


@pytest.mark.parametrize("form", ["json", "markdown"])
@pytest.mark.parametrize("status", [400, 401])
def test_a_key_that_the_judges_provider_echoes_is_in_no_report(notes, server, status, form):
    key = "sk_live_0a1b_2c3d_4e5f"
    notes.env |= server.env | {"ANTHROPIC_API_KEY": key}
    server.script = lambda body: Fail(status, error={"type": "error", "message": f"bad {key}"})
    notes.battery(task("a"), judge={"model": "anthropic/judge"})
    shown = notes.zicato("shape", "run", "--format", form, code=1).output
    assert "redacted" in shown and "2c3d" not in shown


def test_the_sandbox_confines_a_model(notes, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "diary").write_text("dear diary")
    notes.write(".env", "IN_DOTENV=dotenv-value\n")
    notes.env |= {"HOME": str(home), "ANTHROPIC_API_KEY": "dummy-key-value", "ODD": "odd-value"}
    notes.env |= {"NOTES_DIR": "/stripped", "NOTES_TOKEN": "token-value", "NOTES_STYLE": "passed"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        probes = {
            "home": f"cat {home}/diary",
            "project": f"cat '{notes.root}/.env'",
            "write": f"echo x > '{notes.root}/escaped'",
            "network": f"echo x > /dev/tcp/127.0.0.1/{port}",
        }
        confined_only = {"tool": "echo x >> ../../bin/notes", "tasks": "cat ../../agent-shape.toml"}
        tasks = [task(id, line) for id, line in probes.items()]
        notes.battery(
            *tasks,
            *(task(id, line) for id, line in confined_only.items()),
            task("own", f"echo x > file && echo x > ~/file && mkdir -p {tmp_path}/made && env"),
            fixture={"strip_env": ["NOTES_DIR"]},
        )
        notes.run()
        outputs = {id: trial["bash_outputs"][0] for id, trial in notes.trials().items()}
        assert all(outputs[id].startswith("Exit code 1") for id in probes | confined_only), outputs
        assert "NOTES_STYLE=passed" in outputs["own"]
        assert not any(word in outputs["own"] for word in ("-value", "redacted", "/stripped"))
        assert not (notes.root / "escaped").exists() and not (tmp_path / "made").exists()

        # The same commands work without it, so it is the sandbox that stopped them.
        notes.battery(*tasks)
        notes.run("--no-sandbox")
        assert not any(notes.trials()[id]["bash_outputs"][0].startswith("Exit") for id in probes)


def test_a_home_folder_is_never_copied_for_a_model(notes, tmp_path):
    notes.battery(task("a", "ls"), fixture={"workdir": "~"})
    for home, code in ((notes.root, 2), (tmp_path, 1)):
        notes.env["HOME"] = str(home)
        assert "holds your home" in notes.zicato("shape", "run", code=code).stderr


def test_without_a_sandbox_it_refuses(notes, tmp_path):
    notes.battery(task("a", "notes list"))
    notes.env["PATH"] = str(tmp_path / "programs")
    (tmp_path / "programs/git").symlink_to("/usr/bin/git")
    assert "--no-sandbox" in notes.zicato("shape", "run", code=2).stderr and not notes.paid()


def test_claude_code_runtime(notes):
    notes.env["ANTHROPIC_API_KEY"] = "dummy-key-value"
    notes.battery(
        task("guess", "notes find x | cat", "notes list; echo key=$ANTHROPIC_API_KEY."),
        task("capped", *["notes list"] * 5),
        task("runaway", prompt=f"RUNAWAY Run {json.dumps(['true'] * 5)}"),
        task("crash", prompt="CRASH Run []"),
        task("outage", prompt="OUTAGE Run []"),
        subject={"skill": "SKILL.md"},
        run={"models": ["claude-sonnet-4-6"], "turn_cap": 1, "max_turns": 3},
        judge={"double_score": True, "second_model": "scripted:doubter"},
    )
    report = notes.run()
    trials = by_task(report)
    lost = {t["task_id"]: t["reason"] for t in report["unmeasured"]}
    assert "the sandbox could not start" in lost["crash"] and "Overloaded" in lost["outage"]
    guess = trials["guess"]
    assert [call["kind"] for call in guess["calls"]] == ["invented_command", "ok"]
    assert (guess["tokens"], guess["usd"], guess["turns"]) == (3 * 940, 0.75, 3)
    assert (guess["score"], guess["completion"]) == (0.25, 0.5)
    assert report["tuning"]["agreement"]["same_score"] == 0
    assert {trials[id]["terminal_reason"] for id in ("capped", "runaway")} == {"max_turns"}
    assert report["spent_usd"] >= 1.5 and "key=." in notes.trials()["guess"]["bash_outputs"][1]

    (ledger,) = notes.root.glob(".zicato/shape/runs/guess/*/events.jsonl")
    (noted,) = (e for e in map(json.loads, ledger.read_text().splitlines()) if e["kind"] == "noted")
    arguments = json.loads(noted["data"]["stream"].splitlines()[0])["arguments"]
    sandbox = json.loads(arguments[arguments.index("--settings") + 1])["sandbox"]
    assert sandbox["enabled"] and not sandbox["allowUnsandboxedCommands"]
    assert {"name": "ANTHROPIC_API_KEY", "mode": "deny"} in sandbox["credentials"]["envVars"]
    assert str(notes.root) in sandbox["filesystem"]["denyRead"]
    assert notes.read("SKILL.md") in arguments and "--dangerously-skip-permissions" not in arguments
    assert arguments[arguments.index("--permission-mode") + 1] == "dontAsk"


def test_a_trial_that_claude_code_obstructs_is_unmeasured(notes):
    obstructed = [
        task("all-denied", "ls denied", "pwd # denied"),
        task("tool-denied", "ls", "cd . && notes search denied", "notes list"),
        task("no-sandbox", "notes list", "notes search nosandbox"),
        task("no-shell", "notes search noshell"),
    ]
    measured = [task("misstep", "cat ~/denied", "notes list"), task("fails", "false")]
    notes.battery(*obstructed, *measured, run={"models": ["claude-sonnet-4-6"]})
    report = notes.run()
    assert set(by_task(report)) == {"misstep", "fails"} and notes.paid() == {"judge": 2}
    reasons = {trial["task_id"]: trial["reason"] for trial in report["unmeasured"]}
    assert "Permission to use Bash has been denied" in reasons["all-denied"]
    assert "denied permission to run `cd . && notes search denied`" in reasons["tool-denied"]
    assert "bwrap: No permissions" in reasons["no-sandbox"]
    assert "some new way of failing" in reasons["no-shell"]

    failed = notes.zicato("shape", "run", "--task", "all-denied", code=1)
    assert "First try" not in failed.stdout and "could not run the agent's" in failed.stderr


def test_a_new_limit_on_turns_reruns_only_the_cells_that_it_changes(notes):
    tasks = [task("short", "notes list"), task("long", *["notes list"] * 3)]
    notes.battery(*tasks, run={"max_turns": 3})
    notes.zicato("shape", "run", "--output", "before.json")
    for limit, to_run in ((3, 0), (1, 2), (9, 1)):
        notes.battery(*tasks, run={"max_turns": limit})
        assert notes.run("--dry-run")["to_run"] == to_run
    notes.zicato("shape", "run", "--output", "after.json")
    assert notes.run("--dry-run")["to_run"] == 0
    (reason,) = notes.json("shape", "compare", "before.json", "after.json")["reasons"]
    assert reason.startswith("a trial of long was stopped")


def test_rejudge_reads_our_checkpoints_and_jigs(notes):
    tasks = [task("a", "notes ls"), task("old")]
    notes.battery(tasks[0])
    notes.run("--checkpoint", "ours.jsonl")
    rating = {"score": 1.0, "reasoning": "fine", "first_command": None, "invented_commands": []}
    verdict = {"task_id": "old", "model_under_test": "m", "judge_model": "j", "first": rating}
    lines = [
        {"section": "tuning", "task_id": "old", "model": "m", "trial_index": index}
        | {"trial": {"bash_commands": ["notes ls"], "num_turns": 9, "setup_failed": bool(index)}}
        | {"verdict": verdict | {"second": None, "irr_delta": None}}
        for index in range(2)
    ]
    notes.write("jig.jsonl", "\r\n".join(map(json.dumps, lines)))
    notes.battery(*tasks, judge={"rubric": "Be harsh."})
    notes.paid()

    def rejudge(source):
        arguments = ("agent-shape.toml", "--from", source, "--to", "new.jsonl")
        return json.loads(notes.zicato("shape", "rejudge", *arguments).stdout)

    for paid in ({"judge": 1}, {}):
        (cell,) = rejudge("ours.jsonl")["cells"]
        assert (cell["mean_score"], cell["invented_commands"]) == (0, ["notes ls"])
        assert notes.paid() == paid
    report = rejudge("jig.jsonl")
    assert len(report["unmeasured"]) == 1 and report["tuning"]["completion_rate"] == 0
    assert "first_try" not in report["tuning"]["metrics"]


def test_evolve_rewrites_the_help_of_a_board(notes):
    words = {"soup": "Leeks", "printer": "2291", "sidebar": "Keep", "canal": "walk"}
    notes.battery(
        *(
            task(
                f"find {word}",
                section="holdout" if word == "canal" else "tuning",
                prompt=f"Tell me about {word}.",
                verify=f'echo "$ZICATO_ANSWER" | grep -q {answer}',
            )
            for word, answer in words.items()
        ),
        run={"models": ["scripted:learner"]},
    )
    assert notes.json("shape", "init-board", "--mutable", "help.txt")["mutable"] == ["help.txt"]
    board = [json.loads(line) for line in notes.read("board.jsonl").splitlines()]
    assert [entry["tags"] for entry in board] == [["tuning"]] * 3 + [["holdout"]]
    assert (
        "already has" in notes.zicato("shape", "init-board", "--mutable", "help.txt", code=2).stderr
    )

    notes.write("zicato.toml", notes.read("zicato.toml") + '[proposer]\nuse = ["scripted:propose"]')
    assert notes.json("evolve", "--max-runs", 48)["promoted"]
    drifts = {drift["kind"] for loss in notes.losses() for drift in loss["drift_counts"]}
    assert drifts == {"capability_mismatch"}
    notes.zicato("apply")
    assert "notes search" in notes.read("help.txt")
