"""Finding what to change: failure modes, proposals, the credit of edits, and the gate."""
