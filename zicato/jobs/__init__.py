"""Setting up `evolve` and `run` on a real project."""
