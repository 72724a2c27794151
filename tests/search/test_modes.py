import random
from collections import Counter, defaultdict

from tests.support.project import entry
from zicato.contract.entry import Entry
from zicato.search.modes import Grouping
from zicato.search.profile import profile
from zicato.workspace.records import RunFinished, Symptom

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


def run(number, symptom=None, reply=""):
    return RunFinished(
        run_id=f"r{number}",
        entry_id=f"t{number}",
        purpose="search",
        candidate="v0",
        status="completed",
        loss=symptom.loss if symptom else 0,
        symptoms=[symptom] if symptom else [],
        reply=reply,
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
