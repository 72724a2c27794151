"""From the events of a run to its drifts, its score and its loss."""
