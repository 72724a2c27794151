"""The bold half of an evolve: choosing which revisions to build on."""
