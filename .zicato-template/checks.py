"""Predicates and judges, which board.jsonl names. zicato never edits this file."""

import zicato


def right_queue(result: zicato.RunResult) -> bool:
    return bool(result.final_output.strip().lower() == result.expected)
