"""From failing runs to named failure modes."""
