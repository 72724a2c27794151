"""Example projects for zicato."""
