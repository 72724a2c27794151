"""What search and gate share: the entries' sides, candidates, and their runs."""
