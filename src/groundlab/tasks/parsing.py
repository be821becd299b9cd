"""Read a list of properties out of a model's answer, however it is laid out."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

LABELS, HEADINGS = ("properties", "associations", "words"), ("word",)
_THOUGHT = re.compile(r"<think(?:ing)?>.*?(?:</think(?:ing)?>|\Z)", re.DOTALL | re.IGNORECASE)
_INVISIBLE_OR_EMPHASIS = re.compile(r"[\u200b-\u200d\u2060\ufeff`]|\*(?! )|(?<=\S)\*|(?<![^\W_])_|_(?![^\W_])")
_MARKER = re.compile(r"^(?:(?:property ?\d* ?:|\d{1,2}[.)](?!\d)|[-*\u2022\u2013](?!\d)) ?)+", re.IGNORECASE)
_SEPARATOR = re.compile(r"[;\uff0c\u3001](?![^()]*\))|,(?!\d{3}\b)(?![^()]*\))| (?=\d[.)] )")
_PLACEHOLDER = re.compile(r"<.*>|prop(?:erty)? ?\d", re.IGNORECASE)
_MAX_CHARACTERS = 100_000


def parse_properties(
    answer: str, word: str, n: int = 4, *, labels: Sequence[str] = LABELS, headings: Sequence[str] = HEADINGS
) -> list[str] | None:
    """The first `n` properties of the last attempt about `word`, or None for a refusal, an error or no list.

    `labels` may stand before the list, and `headings` before the cue, each with a colon.
    """
    label, heading = ("(?:" + "|".join(map(re.escape, names)) + ")" for names in (labels, headings))
    text = _INVISIBLE_OR_EMPHASIS.sub("", _THOUGHT.sub("", answer)[-_MAX_CHARACTERS:]).replace("\uff1a", ":")
    lines = [" ".join(line.split())[:2000] for line in text.splitlines()]
    for attempt in reversed(
        _labelled_attempts(lines, word, label, heading) or _unlabelled_attempts(lines, word, heading)
    ):
        if properties := _read_list(attempt):
            return properties[:n]
    return None


def without_cut_off_item(answer: str) -> str:
    """An answer that ran out of tokens, less the item that it was in the middle of."""
    return answer[: max(answer.rfind(mark) for mark in ",;\n\uff0c\u3001") + 1]


def _is_cue(text: str, word: str) -> bool:
    """Models misspell the cue, and add a gloss to it."""
    text = re.sub(r"\(.*", "", text).strip(" '\"#.").lower()
    return SequenceMatcher(None, text, word.lower()).ratio() >= 0.8


def _labelled_attempts(lines: list[str], word: str, label: str, heading: str) -> list[list[str]]:
    """What follows each `properties:`, unless it is headed by another word, as an echoed example is."""
    attempts, is_about_cue = [], True
    for number, line in enumerate(lines):
        if headed := re.fullmatch(rf"(?i)\W*{heading} ?: ?([^:,]+?)\W*(?:{label} ?:.*)?", line):
            is_about_cue = _is_cue(headed[1], word)
        if is_about_cue and (start := re.search(rf"(?i)\b{label}(?: \([^()]*\))? ?:|^\W*{label}$", line)):
            attempts.append([line[start.end() :].strip(), *lines[number + 1 : number + 50]])
    return attempts


def _unlabelled_attempts(lines: list[str], word: str, heading: str) -> list[list[str]]:
    """What follows the cue where it starts a line."""
    attempts = []
    for number, line in enumerate(lines):
        start, _, rest = re.sub(rf"(?i)^{heading} ?: ?(?=\S)", "", line).partition(":")
        if _is_cue(start, word) and not re.match(r" ?\d{3}\b.*[{\[]", rest):  # the cue "error", or an HTTP error?
            attempts.append([rest.strip(), *lines[number + 1 : number + 50]])
    return attempts


def _read_list(lines: list[str]) -> list[str]:
    """Items separated by commas on one line, or one on each line."""
    while lines and not lines[0]:
        lines = lines[1:]
    if not lines:
        return []
    if _MARKER.match(lines[0]) and any(map(_MARKER.match, lines[1:3])):
        end = next((index for index, line in enumerate(lines) if line and not _MARKER.match(line)), len(lines))
        parts = lines[:end]
    elif _SEPARATOR.search(lines[0].rstrip(",;")):
        end = next((index for index, line in enumerate(lines) if not line.endswith(",")), len(lines))
        parts = _SEPARATOR.split(" ".join(lines[: end + 1]))
    else:
        parts = lines[: next((index for index, line in enumerate(lines) if not line or ":" in line), len(lines))]
    items = [re.sub(r"^and ", "", _MARKER.sub("", part.strip())).strip(" .,;\"'[]\u201c\u201d") for part in parts]
    items = [item for item in items if re.search(r"\w", item) and not _PLACEHOLDER.fullmatch(item)]
    # One long item is a sentence, or a list with nothing between its items.
    return [] if len(items) == 1 and len(items[0].split()) > 2 else items
