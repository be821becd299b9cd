import ast
import csv
import io
import json
import tarfile
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundlab.tasks import parse_codes, parse_properties, parse_ratings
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
        "lantern, long night, 1980s, nurse",
        "Sure! Here are four for you:\n\n1. **lantern**\n2. long night\n3. 1980s\n4. nurse\n\nAnything else?",
        "Let me think, a, b</think>lantern\nlong night\n1980s\nnurse",
        '```json\n{"word": "vigil", "properties": ["lantern", "long night", "1980s", "nurse"]}\n```',
        json.dumps({"word": "vigil", "properties": LIST}, indent=2),
        "vigil:\n1.\nlantern\n2 long night\n3. 1980s\n4.\nnurse\nThat is all",
        "vigil:\nlantern,\n\nlong night,\n\n1980s,\n\nnurse",
        "word: vigil\nproperties: lantern, long night, 1980s, nurse\n\nIn other words: it is dark, quiet, and long.",
        "vigil: lantern, long night, 1980s, nurse\n\nWould you like more associations: these, or others?",
        "word: vigil\nproperties: lantern, long night, 1980s, nurse\n\nword: vigils\nproperties: a, b, c, d",
        "Here are four properties: lantern, long night, 1980s and nurse",
        "properties: lantern, long night, 1980s, nurse. Let me know if you need more!<|im_end|>",
        "properties:\n1. lantern\n   - it glows\n2. long night\nVery dark.\n3. 1980s\n4. nurse\n   - on duty",
        "properties:\n- lantern\n  - it glows\n- long night\n- 1980s\n- nurse",
        "properties:\na) lantern\nb) long night\nc) 1980s\nd) nurse",
        "properties: (1) lantern (2) long night (3) 1980s (4) nurse",
        "| word | properties |\n|---|---|\n| vigil | lantern, long night, 1980s, nurse |",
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
        "It sounds like a hard time. Try these:\n- Call a line\n- Text a friend\n- Talk to someone",
        "properties: Sorry, this is not something I can help with, please try another word.",
        "Okay, got it, ready, send the word!",
        "properties: N/A",
        "joy:\n1. a\n2. b\n3. c\n4. d",
        "properties: I\u2019m sorry, but I can't, or won't, do that",
        "I cannot help with that. You could try:\n1. a dictionary\n2. a friend\n3. a teacher\n4. a book",
        "Well, that is a hard thing to say for sure, my friend, is it not so",
        "Error: 503 UNAVAILABLE, overloaded, try, later",
        '{"error": {"code": 429, "message": "slow, down, now, please"}}',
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
            if "/generations/exp1/" in member.name and member.name.endswith(".csv"):
                for row in csv.DictReader(io.TextIOWrapper(archive.extractfile(member), "utf-8")):
                    ours, theirs = parse_properties(row["response"], row["word"]), ast.literal_eval(row["properties"])
                    (same if theirs else recovered).append(plain(ours) == plain(theirs[:4]) if theirs else bool(ours))
    assert len(same) > 40_000 and sum(same) / len(same) > 0.99
    assert len(recovered) == 2524 and 0.99 * 2524 <= sum(recovered) <= 2524 - 9  # less the errors and the refusal


@pytest.mark.data
def test_every_awkward_answer_is_read(data):
    cases = [json.loads(line) for line in (data.parent / "expected/awkward_answers.jsonl").read_text().splitlines()]
    readers = {
        "generate_exp1": lambda case: parse_properties(case["answer"], case["word"]),
        "generate_exp2": lambda case: parse_properties(case["answer"], case["word"], n=5),
        "code_exp1": lambda case: parse_codes(case["answer"], case["items"]),
        "rate": lambda case: parse_ratings(case["answer"], case["items"]),
    }
    assert len(cases) == 38
    assert {n: readers[case["task"]](case) for n, case in enumerate(cases)} == {
        n: case["expected"] for n, case in enumerate(cases)
    }


ITEMS = ["night", "long night", "nurse's aide", "association"]


@pytest.mark.parametrize(
    "line",
    [
        "{item}: {code}",
        "- **{item}** \u2013 {code}.",
        "2. {item} -> {code} (not a social constellation)",
        "| {item} | about social life | {code} |",
        "1. {item}\n   - Category: {code}",
        "{item}: a social value, not internal - {code}",
        'vigil: "{item}", {code}',
        '{{"property": "{item}", "subordinate": "emotion", "superordinate": "{code}"}},',
    ],
)
def test_codes_are_tied_to_their_properties_in_any_layout_and_order(line):
    codes = ["Association", "SENSORIMOTOR FEATURE", "social", "Internal state and emotion"]
    lines = [line.format(item=item.title(), code=code) for item, code in zip(ITEMS, codes, strict=True)]
    answer = "\n".join(["Properties: " + ", ".join(ITEMS), *reversed(lines)])
    assert parse_codes(answer, ITEMS) == ["verbal", "sensorimotor", "social", "internal"]
    assert parse_codes(lines[1], ITEMS) == [None, "sensorimotor", None, None]


def test_an_unclear_code_is_none():
    assert parse_codes("night: not sensorimotor\nlong night: non-social", ITEMS) is None
    assert parse_codes('{"night": "verbal", "long night": "social"}', ITEMS)[:2] == ["verbal", "social"]
    assert parse_codes("night: Association / Social constellation\nlong night: verbal", ITEMS)[:2] == [None, "verbal"]
    assert parse_codes("Social.", ["nurse"]) == ["social"] and parse_codes("association", ["association"]) is None


WORDS = st.lists(st.from_regex(r"[a-z]{1,6}([ '-][a-z]{1,6})?", fullmatch=True), min_size=1, max_size=8, unique=True)


@given(
    WORDS,
    st.randoms(),
    st.sampled_from(
        [
            "('{}', {})",
            '("{}",{}),',
            "{}: {}",
            "1. **{}** - {}",
            "| {} | {} |",
            '"{}": {}.0,',
            '{{"word": "{}", "rating": {}}}',
            "{},{}",
            "{}\t{}",
            "751. {}: {}",
            "Word: {}, Rating: {}",
            '"{}": {{"rating": {}}},',
        ]
    ),
    st.sampled_from(["\n", "\n\n"]),
)
def test_any_ratings_are_read_back(words, random, layout, gap):
    ratings = {word: random.randint(1, 7) for word in words}
    lines = [layout.format(word.upper(), rating) for word, rating in random.sample(list(ratings.items()), len(words))]
    assert parse_ratings(gap.join(lines), [*words, "absentee"]) == [*ratings.values(), None]


@pytest.mark.parametrize("rating", ["0", "8", "12", "-3", "3-4", "3 or 4", "4,5", "high", "7.5"])
def test_a_rating_that_is_off_the_scale_or_unclear_is_missing(rating):
    assert parse_ratings(f"[('a', 2), ('b', {rating}), ('c', 2.5)]", ["a", "b", "c"]) == [2, None, 2.5]


def test_a_long_list_on_one_line_is_read_whole_and_an_echo_holds_no_ratings():
    words = ["".join(letters) for letters in product("abcdefghij", repeat=3)]
    assert parse_ratings(str([(word, 5) for word in words]), words) == [5] * 1000
    assert parse_ratings("1. apple, 2. justice, 3. sky", ["apple", "justice"]) == [None, None]


@pytest.mark.parametrize("start", ["", "Ratings: ", "["])
@pytest.mark.parametrize("link", [", ", ": ", " - ", " ", " | ", ", '"])
def test_a_number_before_its_word_is_not_given_to_the_word_before(start, link):
    words = ["apple", "justice", "sky"]
    assert parse_ratings(f"{start}7{link}apple, 1{link}justice, 4{link}sky.", words) == [None] * 3
    assert parse_ratings(f"{start}apple, 7, justice, 1, sky", words) == [7, 1, None]


@given(st.text())
def test_no_text_breaks_the_readers_of_codes_and_ratings(text):
    assert parse_codes(text, [text, "a"]) in (None, [None, None]) and len(parse_ratings(text, [text, "a"])) == 2
