"""Getting revisions: what a proposer is shown, the proposers, and the checks on their replies."""
