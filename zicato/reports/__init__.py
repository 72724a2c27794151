"""Results for people and for programs, all written from the records."""

REPORT_FILE = "report.html"  # in the workspace
