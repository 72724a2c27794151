"""`analysis.md`."""

from zicato.reports.figures import gate_figures
from zicato.text import markdown
from zicato.workspace.records import GateClosed
from zicato.workspace.store import Epoch


def analysis_text(epoch: Epoch) -> str:
    history = epoch.outline
    parts = [f"# Analysis of {markdown(epoch.id)}", f"The champion is {history.champion}."]
    for gate in history.all(GateClosed):
        parts.append(f"## {gate.challenger}: {gate.decision}")
        parts.append("\n".join(f"- {name}: {text}" for name, text in gate_figures(gate)))
    return "\n\n".join(parts) + "\n"
