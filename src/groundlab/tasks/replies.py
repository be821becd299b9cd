"""Read a coder's or a rater's reply. Each value is tied to its item by name, never by its place in the list."""

import re
from collections.abc import Mapping, Sequence

from groundlab.tasks.coder import CODES, categories_by_code
from groundlab.tasks.parsing import MARKER, plain_lines

_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_JSON_OBJECT = re.compile(r"\{[^{}]{1,2000}\}")
_JSON_FIELD = re.compile(r'"(\w+)" ?: ?(?:"((?:[^"\\]|\\.)*)"|([\d.]+))')
_ITEM_FIELDS, _VALUE_FIELDS = ("property", "word", "item"), ("superordinate", "category", "label", "rating", "score")
_LINK = r"[\"' ]*(?:=>|->|[:,|=(\u2013\u2014\u2192-])[\"' \[]*"


def one_choice(answer: str | None, choices: Sequence[str]) -> str | None:
    """The choice that an answer names, or None if it names none or several."""
    pattern = _any_whole(sorted(choices, key=len, reverse=True))
    found = {name.lower() for name in re.findall(pattern, answer or "", re.IGNORECASE)}
    named = [choice for choice in choices if choice.lower() in found]
    return named[0] if len(named) == 1 else None


def _any_whole(names: Sequence[str]) -> str:
    """A pattern for any of the names, but not inside a longer word."""
    return rf"(?<![^\W_])(?:{'|'.join(map(re.escape, names))})(?![^\W_])"


def parse_codes(
    answer: str, items: Sequence[str], codes: Mapping[str, Sequence[str]] = CODES
) -> list[str | None] | None:
    """A category for each item, or None for one that was skipped; None in all if no item was coded.

    `codes` maps each category to its other names. If an item is coded twice, the later line counts.
    """
    category_of = categories_by_code(codes)
    names = [_plain(item) for item in items]
    any_item = "|".join(map(re.escape, names))
    text = "\n".join(line for line in _item_lines(answer, names) if not re.match(r"\W*properties ?:", line))
    # Several entries on one line get a line each.
    lines = re.sub(rf"(?:[,;] ?|\{{)(?=\"?(?:{any_item})\"? ?[:(])", "\n", text).splitlines()
    found: list[str | None] = []
    for name in names:
        # The item starts its line or follows the cue; it is not the end of a longer item.
        start = re.compile(rf"(?:^|[:|] ?)[\"'(\[ ]*{re.escape(name)}{_LINK}(.*)")
        verdicts = [
            named for line in lines if (match := start.search(line)) and (named := _codes(match[1], category_of))
        ]
        found.append(verdicts[-1].pop() if verdicts and len(verdicts[-1]) == 1 else None)
    if len(names) == len(lines) == 1 and not any(found) and names[0] not in lines[0]:
        named = _codes(lines[0], category_of)
        found = [named.pop() if len(named) == 1 else None]
    return found if any(found) else None


def _codes(text: str, category_of: Mapping[str, str]) -> set[str]:
    """Only a phrase that is a code and nothing more counts, so "not social" and "a social value" do not."""
    phrases = re.split(r"[.,;:|()\"}\]]| / | or | [-\u2013\u2014] ", re.sub(r"\([^()]*\)", "", text))
    spellings = (spelling for phrase in phrases for spelling in (phrase.strip(), phrase.strip().removesuffix("s")))
    return {category_of[spelling] for spelling in spellings if spelling in category_of}


def parse_ratings(answer: str, items: Sequence[str], low: float = 1, high: float = 7) -> list[float | None]:
    """A rating for each item, or None for one that is missing or off the scale. Of two, the later counts."""
    names = [_plain(item) for item in items]
    number = r"(-?\d+(?:\.\d+)?)(?![\d.]*\d|(?: ?[-\u2013] ?| or | to )\d|,\d(?!\d*[.)] ))"  # not of a range, or 4,5
    link = rf"(?:(?!, \d+\. \w){_LINK}| (?=[\d.]+$))"  # not the next number of a list
    entry = re.compile(rf"(?:^|[(\[{{,;|]|: )[\"' ]*([^\W\d_][^,;:|()\[\]=\"]{{0,80}}?){link}{number}")
    any_name = re.compile(_any_whole(names))
    ratings: dict[str, float] = {}
    for line in _item_lines(answer, names):
        line = re.sub(r"(?<=\d) \([^()\d'\"][^()]*\)$", "", line)  # a remark after the rating may name other words
        if not _numbers_come_first(line, any_name):
            ratings |= {match[1]: float(match[2]) for match in entry.finditer(line)}
    return [value if (value := ratings.get(name)) is not None and low <= value <= high else None for name in names]


def _numbers_come_first(line: str, any_name: re.Pattern[str]) -> bool:
    """In "7, apple, 1, justice" the 1 is not apple's, and may be a rating or a place in the list."""
    named = list(any_name.finditer(line))
    if len(named) < 2:
        return False
    before, after = line[: named[0].start()], line[named[-1].end() :]
    return re.sub(r"\W", "", before)[-1:].isdigit() and not re.search(r"\d", after)


def _plain(text: str) -> str:
    return " ".join(plain_lines(text)).translate(_QUOTES).lower().strip()


def _item_lines(answer: str, items: Sequence[str]) -> list[str]:
    """Lines in lower case with no list markers. A JSON object with an item and its value becomes one such line."""
    lines = [line.translate(_QUOTES).lower() for line in plain_lines(answer) if line]
    objects = [
        {key: text or n for key, text, n in _JSON_FIELD.findall(o)} for o in _JSON_OBJECT.findall(" ".join(lines))
    ]
    pairs = [
        [next((o[key] for key in keys if key in o), "") for keys in (_ITEM_FIELDS, _VALUE_FIELDS)] for o in objects
    ]
    from_json = [f"{item}: {value}".replace('\\"', '"') for item, value in pairs if item and value]
    # "Word: rain, Rating: 7" loses its headings, unless one of them is itself an item.
    fields = "|".join(name for name in _VALUE_FIELDS if name not in items) or "(?!)"
    text = "\n".join(from_json or [MARKER.sub("", line) for line in lines])
    return re.sub(rf"\"?[:,]?\s*\{{?\s*\"?\b(?:{fields})\"? ?: ?", ": ", text).splitlines()
