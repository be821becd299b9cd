import ast
import csv
import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundlab.tasks import parse_properties
from groundlab.tasks.parsing import without_cut_off_item

LIST = ["lantern", "long night", "1980s", "nurse"]


@pytest.mark.parametrize(
    "answer",
    [
        "word: vigil\nproperties: lantern, long night, 1980s, nurse",
        "**Word:** Vigil\n**Properties:** lantern; long night; 1980s; nurse.",
        "vigil: lantern, long night, 1980s, and nurse, dawn",
        "vigil\n\n1. lantern\n2) long night\n\n3. 1980s\n4. nurse\n\nHope that helps, friend.",
        "Properties:\n* lantern\n* long night\n* 1980s\n* nurse",
        "vigil:\nproperty1: lantern\nproperty 2: long\u00a0night\nproperty3: 1980s\nproperty4: nurse\u200b",
        "Properties: 1. lantern 2. long night 3. 1980s 4. nurse",
        "<think>properties: a, b</think>vigil:\nlantern,\nlong night,\n1980s,\nnurse",
        "word: vigil\nproperties: a, b\nNo, better:\nproperties: lantern, long night, 1980s, nurse\n",
        "word: vigil\nproperties: lantern, long night, 1980s, nurse\n\nword: joy\nproperties: a, b, c, d",
    ],
)
def test_layouts_give_the_same_list(answer):
    assert parse_properties(answer, "vigil") == LIST


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "Sorry, I cannot, and will not, do that.",
        "Error: 429 Slow down. {'error': {'code': 429, 'status': 'LIMIT'}}",
        "properties: lantern night nurse dawn",
        "word: joy\nproperties: a, b, c, d",
        "properties: <prop1>, <prop2>, <prop3>, <prop4>",
        "<think>properties: lantern, night, and",
    ],
)
@pytest.mark.parametrize("word", ["vigil", "error"])
def test_failures_are_none(answer, word):
    assert parse_properties(answer, word) is None


@given(st.lists(st.from_regex(r"[b-z]{2,7}( [b-z]{2,7})?", fullmatch=True), min_size=2, max_size=6), st.integers(1, 5))
def test_any_list_is_read_back(items, n):
    for layout in (", ".join(items), "".join(f"\n- {item}" for item in items)):
        assert parse_properties(f"Word: awe\nProperties: {layout}", "awe", n) == items[:n]


@given(st.text())
def test_any_text_gives_a_short_list_or_none(text):
    properties = parse_properties("properties:" + text, "awe")
    assert properties is None or (1 <= len(properties) <= 4 and all(properties))


def test_half_an_item_is_not_a_property():
    assert parse_properties("Properties:" + without_cut_off_item(" lantern, night, nur"), "vigil") == [
        "lantern",
        "night",
    ]


@pytest.mark.data
def test_the_released_answers_are_read_as_the_authors_read_them(data):
    def plain(items):
        return [" ".join(item.lower().split()).strip(".'\"") for item in items or []]

    same, recovered = [], []
    with tarfile.open(data / "grounding-gap/runs.tar.xz") as archive:
        for member in archive:
            if "/generations/exp1/" in member.name and member.name.endswith("_run_1.csv"):
                for row in csv.DictReader(io.TextIOWrapper(archive.extractfile(member), "utf-8")):
                    ours, theirs = parse_properties(row["response"], row["word"]), ast.literal_eval(row["properties"])
                    (same if theirs else recovered).append(plain(ours) == plain(theirs[:4]) if theirs else bool(ours))
    assert len(same) > 4000 and sum(same) / len(same) > 0.99
    assert sum(recovered) / len(recovered) > 0.95
