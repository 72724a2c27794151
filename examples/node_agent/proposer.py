"""Stands in for the `rewrite` proposer, which needs a model."""

import zicato

RULES = {"refund": "Refunds take five days.", "password": "Use the reset link."}


def propose(request: zicato.ProposalRequest) -> zicato.Proposal:
    text = request.texts["rules.md"]
    for word, answer in RULES.items():
        if word in request.evidence and word not in text:
            text += f"- {word}: {answer}\n"
    return zicato.Proposal({"rules.md": text}, "Some common questions have no rule.")
