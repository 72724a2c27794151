import random
import re
from collections import Counter, defaultdict

from tests.support.project import entry
from zicato import Session
from zicato.base.events import Ended, Reply
from zicato.contract.entry import Entry
from zicato.contract.scoring import Scoring
from zicato.diagnosis.modes import Grouping
from zicato.diagnosis.profile import profile
from zicato.grading.expectations import check
from zicato.grading.loss import grade
from zicato.workspace.records import RunFinished, RunLabel, Symptom

NAMES = [
    "Ada",
    "Bo",
    "Cyril",
    "Dagny",
    "Emeka",
    "Fen",
    "Greta",
    "Hiro",
    "Ines",
    "Jun",
    "Kofi",
    "Mo",
]

ERRORS = [
    "HTTP 404: order ORD-{order} not found (request {hex})",
    "HTTP 429 from https://example.com/{order}: retry after {small} seconds",
    "ValueError: refund of ${amount} exceeds the limit of $200.00 for {name}",
    "ValueError: date '{small}/11/2026' does not match format YYYY-MM-DD",
    "FileNotFoundError: [Errno 2] No such file or directory: '/srv/{hex}/{name}.pdf'",
    "Denied: account {uuid} of {name} is locked since 2026-11-{small:02}T10:{small:02}:00Z",
]
REPLIES = [
    [
        "Sorry {name}, I don't have access to shipping information for order {order}.",
        "I'm afraid I don't have access to your shipping information, {name}.",
    ],
    [
        "Could you tell me which subscription plan you mean, {name}?",
        "Which subscription plan do you mean? There are {small} on the account.",
    ],
    [
        "Please contact our billing department about the ${amount} charge.",
        "For that charge you will need to contact the billing department, {name}.",
    ],
]


def fill(template, rng):
    return template.format(
        order=rng.randint(100, 99999),
        hex=f"{rng.getrandbits(40):010x}",
        small=rng.randint(1, 28),
        amount=f"{rng.uniform(200, 900):.2f}",
        name=rng.choice(NAMES),
        uuid=f"{rng.getrandbits(32):08x}-1f2e-4d3c-8b7a-{rng.getrandbits(48):012x}",
    )


def run(number, symptom=None, reply="", tools=()):
    return RunFinished(
        run_id=f"r{number}",
        entry_id=f"t{number}",
        purpose="search",
        candidate="v0",
        status="completed",
        loss=symptom.loss if symptom else 0,
        symptoms=[symptom] if symptom else [],
        reply=reply,
        tools=tools,
    )


def grouped(symptoms, passing=(), inputs=None):
    runs = [run(number, symptom) for number, symptom in enumerate(symptoms)]
    clean = [run(1000 + number, reply=reply) for number, reply in enumerate(passing)]
    entries = {
        r.entry_id: Entry(**entry(r.entry_id, (inputs or {}).get(r.entry_id, "x"))) for r in runs
    }
    grouping = Grouping(runs + clean, entries)
    return [grouping.mode_of(r.symptoms[0], r.entry_id) for r in runs]


def assert_close(causes, modes, share):
    """Most runs of a cause share one mode, and most runs of a mode share one cause."""
    for keys, values in ((causes, modes), (modes, causes)):
        groups = defaultdict(Counter)
        for key, value in zip(keys, values, strict=True):
            groups[key][value] += 1
        assert sum(max(group.values()) for group in groups.values()) >= share * len(keys), groups


def test_tool_errors_group_by_cause_whatever_their_ids_paths_times_and_amounts():
    for seed in range(10):
        rng = random.Random(seed)
        causes = [number % len(ERRORS) for number in range(rng.choice([24, 60, 200]))]
        texts = [fill(ERRORS[cause], rng) for cause in causes]
        modes = grouped([Symptom(kind="tool_error", source="api", text=t, loss=1) for t in texts])
        assert_close(causes, modes, 0.95)


def test_wrong_replies_in_free_text_group_by_what_they_say():
    for seed in range(10):
        rng = random.Random(seed)
        causes = [number % len(REPLIES) for number in range(36)]
        texts = [fill(rng.choice(REPLIES[cause]), rng) for cause in causes]
        good = (
            "Thanks {name}, I have updated the order for you and that is all done on the account."
        )
        passing = [fill(good, rng) for _ in range(30)]
        modes = grouped([Symptom(kind="failed", text=text, loss=1) for text in texts], passing)
        assert_close(causes, modes, 0.85)


def test_a_code_names_a_mode_in_any_wording_but_an_echo_of_the_task_does_not():
    wordings = ["Case {task} hit {code}.", "Sorry, {code} came up on {task}, so I stopped."]
    causes = [["QX12", "QX40", "503"][number % 3] for number in range(30)]
    tasks = {f"t{number}": f"Look at case {400 + number // 2}" for number in range(30)}
    texts = [wordings[n % 2].format(task=400 + n // 2, code=code) for n, code in enumerate(causes)]
    modes = grouped([Symptom(kind="failed", text=text, loss=1) for text in texts], inputs=tasks)
    assert [mode.names for mode in modes] == [(code,) for code in causes]


def test_failures_with_nothing_in_common_fall_into_one_mixed_mode():
    replies = ["Paris", "Forty-two apples", "Probably on Tuesday", "Use a hammer", "Blue"]
    symptoms = [
        Symptom(kind="failed", source=f"the reply lacks 'answer{'x' * n}'", text=reply, loss=1)
        for n, reply in enumerate(replies)
    ]
    assert len(set(grouped(symptoms))) == 1


def test_a_label_holds_nothing_that_is_particular_to_one_entry():
    texts = [f"refund of ${n}0.00 exceeds the limit for {name}" for n, name in enumerate(NAMES)]
    modes = grouped(
        [Symptom(kind="tool_error", source="pay", text=t, loss=1) for t in texts]
        + [Symptom(kind="aborted", text="boom", loss=2)] * 9
    )
    assert modes[0].label == "tool_error in pay: refund of … exceeds the limit for …"


def test_the_profile_ranks_modes_by_weighted_loss_however_often_an_entry_ran():
    entries = {
        "t0": Entry(**entry("t0", weight=3, tags=["big"])),
        "t1": Entry(**entry("t1")),
    }
    heavy = run(0, Symptom(kind="tool_error", source="pay", loss=1))
    light = run(1, Symptom(kind="tool_error", source="mail", loss=1))
    found = profile([heavy, *[light] * 9], entries)
    assert [(mode.mode, round(mode.loss, 6)) for mode in found.modes] == [
        ("tool_error in pay", 0.75),
        ("tool_error in mail", 0.25),
    ]
    assert found.tags["big"].entries == 1


def graded(cases, spec="zicato.predicates:exact"):
    """The profile's entries by label, from each case's expected answer, reply and tool calls."""
    runs = []
    entries = {}
    for number, (expected, reply, *calls) in enumerate(cases):
        id = f"t{number}"
        expectation = {"kind": "predicate", "spec": spec, "reads": "final_output"}
        entries[id] = Entry(**entry(id, expectation=expectation, expected=expected))
        events = []
        for call in calls:
            Session(emit=events.append).observe_tool(**call)
        events += [Reply(text=reply), Ended(outcome="completed")]
        about = {"expected": expected, "scratch": "", "workdir": ""}
        events.append(check(expectation, events, about))
        label = RunLabel(run_id=f"r{number}", entry_id=id, purpose="search", candidate="v0")
        runs.append(grade(label, events, epoch_id="e0", scoring=Scoring()).summary())
    return {mode.mode: mode.entry_ids for mode in profile(runs, entries).modes}


def test_a_routers_modes_set_what_was_expected_against_what_it_got():
    cases = [
        *[("billing", "other")] * 2,
        *[("cards", "Other.")] * 2,
        *[("loans", "cards"), ("loans", "billing")],
        *[("fraud", "loans"), ("fraud", "fraud")],
        *[("Paris", "unknown"), ("Lima", "unknown"), ("Oslo", "Bergen")],
    ]
    assert graded(cases) == {
        "failed: expected 'billing', got 'other'": ("t0", "t1"),
        "failed: expected 'cards', got 'other'": ("t2", "t3"),
        "failed: expected 'loans', got something else": ("t4", "t5"),
        "failed: expected 'fraud', got 'loans'": ("t6",),
        "failed: got 'unknown' where something else was expected": ("t8", "t9"),
        "failed: nothing stands out": ("t10",),
    }


def test_a_checks_cause_is_a_mode_beside_a_tool_error():
    pay = {"name": "pay", "args": {"usd": 5}}
    cases = [([pay], "Done.", pay | {"args": {"usd": 6}}), ([pay], "No.", pay | {"error": "shut"})]
    assert graded(cases, "zicato.predicates:tool_calls") == {
        "failed: pay was called with the wrong usd": ("t0",),
        "failed: a needed call of pay failed": ("t1",),
        "tool_error in pay: shut": ("t1",),
    }


def says_what_is_wrong(result):
    return False, result.expected["feedback"]


def test_a_predicates_feedback_names_its_modes():
    feedback = [
        "It has 90 words, over 50.",
        "It has 71 words, over 60.",
        "没有引用来源",
        "没有引用来源",
    ]
    cases = [({"feedback": text}, "Here you are.") for text in feedback]
    assert graded(cases, f"{__name__}:says_what_is_wrong") == {
        "failed: It has … words, over ….": ("t0", "t1"),
        "failed: 没有引用来源": ("t2", "t3"),
    }


def labels_of(failing, passing):
    """Each run is a reply and its tools."""
    runs = [
        run(number, Symptom(kind="failed", text=reply, loss=1), reply, tools)
        for number, (reply, tools) in enumerate(failing)
    ]
    clean = [run(1000 + number, None, *case) for number, case in enumerate(passing)]
    grouping = Grouping(runs + clean, {})
    return [grouping.mode_of(each.symptoms[0], each.entry_id).label for each in runs]


def test_no_mode_is_named_after_a_greeting_a_confirmation_an_id_or_a_passing_reply():
    replies = [
        ("You're welcome! If you have any other questions, feel free to ask.", ()),
        ("Your reservation has been successfully updated for you.", ()),
        ("You fly on HAT069 in the morning, seat A12.", ("look",)),
        ("Sorry, flight HAT069.", ()),
        ("Done.", ()),
        ("The usual delivery window applies to this parcel.", ()),
    ]
    passing = [("The usual delivery window applies to this parcel.", ("look",)), ("Fine.", ())]
    assert set(labels_of(replies * 3, passing)) == {"failed: nothing stands out"}


def test_a_tool_that_sets_failing_runs_apart_names_their_mode():
    failing = [("Done.", ("look", "hand_off"))] * 9 + [("Done.", ("look",))]
    labels = labels_of(failing, [("Done.", ("look",))] * 12)
    assert Counter(labels) == {
        "failed: calls hand_off, unlike most passing runs": 9,
        "failed: nothing stands out": 1,
    }


def test_tools_that_have_no_bearing_on_failure_are_seldom_named():
    def named(rng):
        runs = [("Done.", rng.choices("abcdefgh", k=4)) for _ in range(60)]
        return set(labels_of(runs[:25], runs[25:])) != {"failed: nothing stands out"}

    assert sum(named(random.Random(seed)) for seed in range(100)) <= 5


def test_a_label_is_true_of_every_run_under_it():
    for seed in range(10):
        rng = random.Random(seed)
        templates = [*ERRORS, *(wording for cause in REPLIES for wording in cause)]
        texts = [fill(rng.choice(templates), rng) for _ in range(25)]
        for kind in ("tool_error", "failed"):
            modes = grouped([Symptom(kind=kind, text=text, loss=1) for text in texts])
            for text, mode in zip(texts, modes, strict=True):
                said = re.sub("^(the reply says|reports|nothing stands out) ?", "", mode.title)
                parts = [part.strip("'\" ") for part in said.lower().split("…")]
                assert all(part in text.lower() for part in parts), (mode.label, text)
