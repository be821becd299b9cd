"""Read and validate a cloze corpus: sentences that each end in a noun of some category."""

import json
import re
import unicodedata
from pathlib import Path

import pandas as pd

from groundlab.errors import GroundlabError
from groundlab.paths import bundled, read_text

_ENDING = " .!?\u2026\"'\u201c\u201d\u2019\u00bb)\u3002\uff01\uff1f"


def load_corpus(source: str | Path = "default") -> pd.DataFrame:
    """A JSON Lines file or a folder of them, as rows of noun, category, theme, sentence and prefix."""
    corpus, problems = check_corpus(source)
    if problems:
        more = f" `groundlab cloze check` lists {len(problems) - 1} more." if len(problems) > 1 else ""
        raise GroundlabError(problems[0] + more)
    return corpus


def check_corpus(source: str | Path) -> tuple[pd.DataFrame, list[str]]:
    """The sound rows, and what is wrong with the others."""
    path = bundled("cloze_data") if source == "default" else Path(source)
    files = sorted(path.glob("[!.]*.jsonl")) if path.is_dir() else [path]
    rows: dict[str, dict[str, str]] = {}
    first_of_noun: dict[str, dict[str, str]] = {}
    problems = []
    for file in files:
        for number, line in enumerate(read_text(file).split("\n"), 1):
            if not line.strip():
                continue
            try:
                row = _read_row(line)
                if (first := first_of_noun.setdefault(row["noun"], row))["category"] != row["category"]:
                    raise GroundlabError(f"{row['noun']!r} is also in {first['category']!r}. Keep it in one category.")
                if rows.setdefault(row["sentence"], row) is not row:
                    raise GroundlabError("this sentence stands earlier too. Remove one.")
            except GroundlabError as error:
                problems.append(f"{file}, line {number}: {error}")
    if not rows and not problems:
        problems.append(f"The corpus {path} is empty. It needs .jsonl rows with a noun, a category and a sentence.")
    return pd.DataFrame(list(rows.values()), columns=["noun", "category", "theme", "sentence", "prefix"]), problems


def _read_row(line: str) -> dict[str, str]:
    try:
        given = {key.strip().lower(): value for key, value in json.loads(line).items()}
    except (ValueError, AttributeError, RecursionError):
        raise GroundlabError("this is not a JSON object. Put one whole object on each line.") from None
    row = {}
    for key in ("noun", "category", "theme", "sentence"):
        value = given.get(key) or ""
        if not isinstance(value, str) or not (value.strip() or key == "theme"):
            raise GroundlabError(f"`{key}` is missing or is not text. Add it.")
        row[key] = " ".join(unicodedata.normalize("NFC", value).split())
    return row | {"category": row["category"].lower(), "prefix": cloze_prefix(row["sentence"], row["noun"])}


def cloze_prefix(sentence: str, noun: str) -> str:
    """The sentence up to its noun, less the space before it, which would become a token of its own."""
    # Scripts without capitals often have no spaces between words either.
    whole_word = rf"(?<!\w){re.escape(noun)}(?!\w)" if noun.lower() != noun.upper() else re.escape(noun)
    text = sentence.rstrip(_ENDING)
    uses = list(re.finditer(whole_word, text, re.IGNORECASE))
    if not uses or uses[-1].end() != len(text):
        raise GroundlabError(f"the sentence does not end in {noun!r}. Make the noun its last word.")
    # Where capitals tell words apart, as in German, `leben` does not give `Leben` away.
    if any(use[0] in (noun, noun.capitalize(), noun.upper()) for use in uses[:-1]):
        raise GroundlabError(f"the sentence gives {noun!r} away before its end. Reword it.")
    if not (prefix := text[: uses[-1].start()].rstrip()):
        raise GroundlabError(f"nothing comes before {noun!r}. Write a sentence that leads up to it.")
    return prefix
