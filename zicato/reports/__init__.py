"""Results for people and for programs, all written from the records."""
