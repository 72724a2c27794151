"""Running a harness: processes, executors, conversations and the ledger."""
