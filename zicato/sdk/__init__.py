"""What users' harnesses, checks and proposers are given."""
