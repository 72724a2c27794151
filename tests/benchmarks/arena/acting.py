"""A world as zicato meets it: a board, a harness body and a proposer."""

import random
from pathlib import Path

import zicato
from tests.benchmarks.arena.world import PROPOSAL_COST, Texts, World

TOOLS = ("search_orders", "read_account", "update_ticket", "send_reply")
EXCUSES = (
    "Ticket {task} is still open: {fault}.",
    "Sorry for the wait. I ran into {fault} while working on {task}.",
    "There was a {fault} at step {step}, so a colleague will take over.",
    "Thanks for writing in! Our records show {fault}; please try again in {step} days.",
)


def board(world: World) -> list[dict[str, object]]:
    return [
        {
            "id": f"ticket_{task}",
            "kind": "single_turn",
            "wall_clock_budget_seconds": 60,
            "input": f"Ticket {task}",
            "expectation": {"kind": "expected_text", "spec": "resolved"},
        }
        for task in world.board
    ]


def caps(budget: int) -> tuple[int, int]:
    """The runs and the proposals that a budget buys."""
    proposals = budget // 25
    return budget - proposals * PROPOSAL_COST, proposals


def answer(world: World, texts: Texts, message: str, session: zicato.Session) -> str:
    rng = random.Random(session.seed if world.family.follows_seed else f"{session.seed} {texts}")
    task = int(message.split()[-1])
    fault = world.run(texts, task, rng)
    if fault is None:
        session.observe_tool(rng.choice(TOOLS), {"ticket": task}, result={"ok": True})
        return f"Ticket {task} is resolved."
    if not world.family.tool_errors:
        details = {"task": task, "fault": f"fault E{fault:02}", "step": rng.randint(2, 9)}
        return rng.choice(EXCUSES).format(**details)
    error = f"fault E{fault:02} (request {rng.getrandbits(32):08x}, after {rng.randint(5, 900)} ms)"
    session.observe_tool(TOOLS[fault % len(TOOLS)], {"ticket": task}, error=error)
    return f"Ticket {task} is still open."


def propose(world: World, request: zicato.ProposalRequest) -> zicato.Proposal:
    texts = {Path(point).stem: text for point, text in request.texts.items()}
    new = world.propose(texts, request.evidence, random.Random(request.seed))
    changed = {f"prompts/{name}.md": text for name, text in new.items() if text != texts[name]}
    return zicato.Proposal(texts=changed, hypothesis="A tactic for the fault in the evidence.")
