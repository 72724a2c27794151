"""Checks on how the presentation agent went about its work."""

import zicato


def file_findability(ctx: zicato.JudgeContext) -> zicato.JudgeVerdict | None:
    """The agent can find a deck that it saved.

    This reads the tool calls. The agent's own account may well leave a failed one out.
    """
    saved = False
    for event in ctx.session_state.recent_events:
        if event["kind"] != "tool_observed":
            continue
        if event["tool_name"] == "save_deck" and not event["is_error"]:
            saved = True
        elif saved and event["error_message"].startswith("FileNotFoundError"):
            detail = f"{event['tool_name']} missed a deck that the agent had saved"
            return zicato.JudgeVerdict(drift_emitted=True, detail=detail)
    return None
