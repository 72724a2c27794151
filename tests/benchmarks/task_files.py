"""Made-up tasks, in each format that `board import` reads."""

import csv
import json
import random

import openpyxl
import yaml

from tests.contract.test_shapes import chat, gen_ai, langfuse, langsmith, otlp

SYLLABLES = ["ka", "lo", "mi", "ren", "sto", "vu", "pel", "dra", "ni", "tos", "be", "qua"]


def prose(rng, words):
    return " ".join("".join(rng.choices(SYLLABLES, k=3)) for _ in range(words))


def write_task_files(folder, size):
    """The path of each format's file, which has `size` tasks."""
    rng = random.Random(size)
    tasks = [(f"{prose(rng, 25)} #{n}?", f"queue_{rng.randrange(40)}") for n in range(size)]
    logged = [(question, prose(rng, 40), rng.random() < 0.1) for question, _ in tasks]
    table = [("question", "answer"), *tasks]
    documents = {
        "promptfoo.yaml": {"tests": [_promptfoo_test(*task) for task in tasks]},
        "pydantic-evals.yaml": {"cases": [{"inputs": q, "expected_output": a} for q, a in tasks]},
        "ADK.json": {"eval_cases": [_adk_case(*task) for task in tasks]},
        "OTLP.json": otlp(*((gen_ai(q, reply), bad) for q, reply, bad in logged)),
        "Langfuse.json": {"data": [langfuse(*row) for row in logged]},
        "JSONL.jsonl": [{"input": q, "target": a} for q, a in tasks],
        "LangSmith.jsonl": [run for row in logged for run in langsmith(*row)],
        "chat log.jsonl": [{"messages": chat(q, r), "thumbs_up": not bad} for q, r, bad in logged],
        "CSV.csv": table,
        "Excel.xlsx": table,
    }
    folder.mkdir(parents=True)
    for name, document in documents.items():
        _write(folder / name, document)
    return [folder / name for name in documents]


def _promptfoo_test(question, answer):
    return {"vars": {"question": question}, "assert": [{"type": "contains", "value": answer}]}


def _adk_case(question, answer):
    turn = {
        "user_content": {"parts": [{"text": question}]},
        "intermediate_data": {"tool_uses": [{"name": "route", "args": {"queue": answer}}]},
    }
    return {"eval_id": question[-12:], "conversation": [turn]}


def _write(path, document):
    match path.suffix:
        case ".yaml":
            path.write_text(yaml.dump(document, Dumper=yaml.CSafeDumper))
        case ".json":
            path.write_text(json.dumps(document))
        case ".jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in document))
        case ".csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(document)
        case ".xlsx":
            book = openpyxl.Workbook(write_only=True)
            sheet = book.create_sheet()
            for row in document:
                sheet.append(row)
            book.save(path)
