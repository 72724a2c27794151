"""The parts of an agent that may change, and changes to them."""
