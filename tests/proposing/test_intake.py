import pytest

from tests.support.memory import MemoryBackend
from tests.support.project import entry
from zicato import Proposal
from zicato.base.events import ToolObserved, UserTurn
from zicato.contract.board import Board
from zicato.contract.entry import Entry
from zicato.experiment.candidates import Candidate
from zicato.experiment.partition import Partition
from zicato.proposing.copying import CopyCheck
from zicato.proposing.intake import Intake

SHOWN = "I still have not got the card that you sent to Ilse Brandt for order 48213"
HIDDEN = "How long does it take for a transfer to arrive"
TOOLS = "arrival: card arrival\ntiming: transfer timing\n"


def intake_of(point, old, new):
    tasks = [SHOWN, HIDDEN, *(f"Hello, this is Ilse Brandt, case {n}" for n in range(4))]
    bench = MemoryBackend({point: old}, [entry(f"t{n}", t) for n, t in enumerate(tasks)], None)
    copies = CopyCheck(bench.board, [old])
    result = '{"first_name": "Oluwaseun", "ticket": "ZX-4471", "tier": "Gold"}'
    calls = [
        ToolObserved(tool_name="find", result_preview=result),
        ToolObserved(tool_name="send", is_error=True, error_message="429: E1042"),
    ]
    copies.show(bench.board.entries[0], [UserTurn(text=SHOWN), *calls])
    return Intake(bench.context(10), copies, Candidate(), Proposal({point: new}))


@pytest.mark.parametrize(
    ("line", "is_kept"),
    [
        (f"{HIDDEN}?", True),  # it was never shown
        ("On a 429 or E1042, try again.", True),
        ("Serve Gold members first, within 100 seconds.", True),
        ("I still have not got the card that you sent.", False),
        ("Always help Ilse first.", False),  # however many entries name her
        ("Order 48213 is late.", False),
        ("Oluwaseun is a member.", False),
        ("Ticket zx-4471 is closed.", False),
    ],
)
def test_only_what_was_shown_is_a_copy_and_it_costs_its_line_alone(line, is_kept):
    intake = intake_of("p.md", "Help.\n", f"Help.\n{line}\nBe kind.\n")
    assert intake.texts["p.md"] == (
        f"Help.\n{line}\nBe kind.\n" if is_kept else "Help.\nBe kind.\n"
    )
    assert bool(intake.refused) != is_kept


def test_a_line_keeps_its_label_and_its_other_sentences_or_else_goes_back_to_what_it_was():
    new = "arrival: I still have not got the card that you sent. Where is it?\ntiming: ask Ilse\n"
    assert intake_of("t.md", TOOLS, new).texts["t.md"] == (
        "arrival: Where is it?\ntiming: transfer timing\n"
    )


def test_code_may_spell_out_a_task_s_wording_but_not_a_whole_task():
    parses = 'x = "I still have not got the card that you sent"\n'
    assert intake_of("f.py", "x = 1\n", parses).texts == {"f.py": parses}
    assert not intake_of("f.py", "x = 1\n", f'x = 2\ny = "{SHOWN}"\n').texts


def board_of(inputs, tagged=()):
    rows = [entry(id, text, tags=["holdout"] * (id in tagged)) for id, text in inputs.items()]
    return Board(tuple(Entry(**row) for row in rows))


def test_a_task_s_side_follows_its_content_and_a_shown_task_is_never_unseen_again():
    inputs = {f"t{n}": f"Task {n}" for n in range(100)}
    board = board_of(inputs)
    first = Partition(board, 0.2, ())
    assert len(first.unseen) == len(first.training) == 50

    twins = board_of(inputs | {f"new_{id}": f" {text.upper()}" for id, text in inputs.items()})
    assert Partition(twins, 0.2, ()).unseen == first.unseen | {f"new_{id}" for id in first.unseen}

    one = first.training[0].id
    assert board_of(inputs, [one]).holdout(0.2) == board.holdout(0.2) | {one}

    shown = {board.tasks[entry.id] for entry in first.training}
    later = Partition(board_of(inputs, [one]), 0.9, shown)
    assert later.unseen == first.unseen and one not in [entry.id for entry in later.training]

    assert first.release() and len(first.unseen) == 30 and first.unseen > board.holdout(0.2)
