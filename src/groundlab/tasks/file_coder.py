"""Code properties by looking them up in a table of labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from groundlab.errors import GroundlabError, some_of
from groundlab.norms.lists import read_text_columns
from groundlab.store.keys import digest
from groundlab.store.run import unescaped
from groundlab.tasks.coder import categories_by_code

Pair = tuple[str, str]
NO_CATEGORY = ("", "misc", "na", "n/a", "-", "?")


def pair_key(word: str, text: str) -> Pair:
    return " ".join(word.lower().split()), " ".join(text.lower().split())


def read_labels(
    path: Path, codes: Mapping[str, Sequence[str]], columns: Sequence[str] = ("word", "property", "label")
) -> list[tuple[str, str, str]]:
    """(word, property, category) for each row that has a label. `codes` maps each category to its other names."""
    word, text, label = columns
    category_of = categories_by_code(codes)
    rows = [row for row in read_text_columns(path, [word, text], [label]) if row[label].lower() not in NO_CATEGORY]
    if unknown := sorted({row[label] for row in rows if row[label].lower() not in category_of}):
        raise GroundlabError(f"{path} has the labels {some_of(unknown)}. Use only {some_of(codes)}, or leave it blank.")
    if not rows:
        raise GroundlabError(f"{path} has no labels. Fill in a column called `{label}` with {some_of(codes)}.")
    return [(*pair_key(unescaped(row[word]), unescaped(row[text])), category_of[row[label].lower()]) for row in rows]


class FileCoder:
    """A pair that the table lacks stays uncoded."""

    def __init__(self, path: Path, codes: Mapping[str, Sequence[str]]) -> None:
        self.categories, rows = tuple(codes), read_labels(path, codes)
        self.labels = {(word, text): label for word, text, label in rows}
        if twice := sorted({f"{word}: {text}" for word, text, label in rows if self.labels[word, text] != label}):
            raise GroundlabError(f"{path} gives two labels to {some_of(twice, 4)}. Keep one for each.")
        self.key = f"labels in {path.name} ({digest(sorted(rows))[:8]})"

    def check(self) -> None:
        pass

    def code(self, pairs: Sequence[Pair]) -> list[str | None]:
        return [self.labels.get(pair_key(*pair)) for pair in pairs]
