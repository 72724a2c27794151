"""Choosing the proposers for a project, and calling users' own.

The built-in ones are made in jobs/backend.py. `examples` needs no request: see `Asking.examples`.
"""

from collections.abc import Mapping

from zicato.base.errors import InvalidInput
from zicato.base.imports import call_async, load
from zicato.base.text import one_line
from zicato.contract.project import Project
from zicato.experiment.context import Proposer
from zicato.sdk.plugins import Proposal, ProposalRequest


def proposer_names(project: Project) -> list[str]:
    """Those that the settings name, or else those that apply."""
    surface = project.surface
    settings = project.settings
    sorts = {surface.points[id].sort for id in surface.texts}
    if not sorts:
        raise InvalidInput(
            "there is nothing to evolve: list files under harness.mutable or harness.examples in "
            'zicato.toml, or mark a string with `# zicato:mutable id="name"` '
            "(`zicato mutations` shows points that are locked)"
        )
    applies = {"rewrite": sorts != {"examples"}, "examples": "examples" in sorts}
    command = ["command"] if settings.proposer.command else []
    if settings.proposer.use is None:
        has_model = "proposer" in settings.models.specs()
        applies["rewrite"] &= not command and (has_model or not applies["examples"])
        return [*command, *(name for name, fits in applies.items() if fits)]
    needs = {"rewrite": "a mutable file or a marker", "examples": "a file under harness.examples"}
    for name in settings.proposer.use:
        if not applies.get(name, True):
            raise InvalidInput(f"zicato.toml: proposer.use: {name} needs {needs[name]}")
    if not settings.proposer.use and not command:
        raise InvalidInput("zicato.toml: proposer.use: name a proposer, or remove the key")
    return [*command, *settings.proposer.use]


def plug_in(spec: str) -> Proposer:
    function = load(spec)

    async def propose(request: ProposalRequest) -> Proposal | None:
        proposal = await call_async(function, request)
        texts = getattr(proposal, "texts", None)
        if proposal is None or (
            isinstance(proposal, Proposal)
            and isinstance(texts, Mapping)
            and all(isinstance(item, str) for pair in texts.items() for item in pair)
        ):
            return proposal
        raise TypeError(
            f"returned {one_line(repr(proposal))}, not a zicato.Proposal of texts or None"
        )

    return propose
