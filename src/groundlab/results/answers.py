"""Find the answers about one word in a run's answers.jsonl, which may be too large to hold."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from groundlab.store.run import Run, parse_json

Index = dict[str, dict[str, list[int]]]  # by model or condition, and then word: where each answer starts in the file


def answer_index(run: Run) -> Index:
    path = run.folder / "answers.jsonl"
    return _index(path, path.stat().st_mtime_ns) if path.exists() else {}


@lru_cache(maxsize=16)
def _index(path: Path, _changed: int) -> Index:
    index: Index = {}
    start = 0
    with path.open("rb") as file:
        for line in file:
            if "word" in (row := parse_json(line, path)):  # a reply with ratings has many words
                index.setdefault(row.get("condition") or row["model"], {}).setdefault(row["word"], []).append(start)
            start += len(line)
    return index


def read_answers(run: Run, source: str, word: str) -> list[dict[str, Any]]:
    """Those of one model or condition."""
    answers = []
    with (run.folder / "answers.jsonl").open("rb") as file:
        for start in answer_index(run).get(source, {}).get(word, []):
            file.seek(start)
            answers.append(json.loads(file.readline()))
    return answers
