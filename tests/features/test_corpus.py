import json
from collections import Counter

import pytest

import groundlab as gl
from groundlab.features.corpus import check_corpus, cloze_prefix, load_corpus
from groundlab.features.guessing import score_guesses
from groundlab.norms import load_words

ROW = {"noun": "tea", "category": "taste", "sentence": "The teacher poured a cup of tea."}


def test_our_corpus_has_the_stated_shape_and_reuses_no_frame():
    corpus = load_corpus()
    sizes = corpus.groupby("category")["noun"].nunique().to_dict()
    assert sizes == {"sensorimotor": 110, "internal": 102, "social": 102, "abstract": 112}
    assert set(corpus["noun"].value_counts()) == {10}
    assert corpus[corpus["category"] == "sensorimotor"].groupby("theme")["noun"].nunique().tolist() == [10] * 11
    prefixes = [prefix.lower().split() for prefix in corpus["prefix"]]
    runs = Counter(tuple(words[start : start + 7]) for words in prefixes for start in range(len(words) - 6))
    assert max(runs.values()) <= 3


def test_the_corpus_and_the_demos_lists_share_no_word():
    lists = [load_words(f"demo-{name}") for name in ("ranking", "training", "development", "report")]
    words = [word for words in [*lists, load_corpus()["noun"].unique()] for word in words]
    assert len(words) == len(set(words))


@pytest.mark.data
def test_no_noun_is_a_test_word():
    assert not set(load_corpus()["noun"]) & {*load_words("troche"), *load_words("harpaintner")}


@pytest.mark.data
def test_the_demo_model_guesses_the_nouns_far_above_chance():
    scores = score_guesses(gl.load_model("HuggingFaceTB/SmolLM2-135M-Instruct"), load_corpus()[::10])
    assert len(scores) == 4
    assert (scores["top_10"] > 0.7).all() and (scores["chance_top_10"] < 0.1).all()


@pytest.mark.parametrize(
    ("sentence", "noun", "prefix"),
    [
        ("The teacher poured a cup of tea.", "tea", "The teacher poured a cup of"),
        ('He said, "Have some Tea!"', "tea", 'He said, "Have some'),
        ("I licked my ice cream", "ice cream", "I licked my"),
        ("我想喝一杯茶。", "茶", "我想喝一杯"),
    ],
)
def test_the_prefix_stops_before_the_noun_and_its_space(sentence, noun, prefix):
    assert cloze_prefix(sentence, noun) == prefix


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (ROW | {"sentence": "We drank tea together."}, "does not end in 'tea'"),
        (ROW | {"sentence": "We drank greentea."}, "does not end in 'tea'"),
        (ROW | {"sentence": "Tea for two means more tea."}, "gives 'tea' away"),
        (ROW | {"sentence": "Tea."}, "nothing comes before"),
        (ROW | {"category": "smell", "sentence": "I smell tea."}, "also in 'taste'"),
        (ROW, "stands earlier"),
        ({"noun": "tea", "sentence": "I like tea."}, "`category` is missing"),
        ([1], "not a JSON object"),
    ],
)
def test_each_problem_is_named_with_its_line(tmp_path, line, message):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(ROW)}\n\n{json.dumps(line)}\n")
    (problem,) = check_corpus(tmp_path)[1]
    assert "a.jsonl, line 3" in problem and message in problem


def test_a_bom_windows_line_ends_and_capitals_change_nothing(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps(ROW))
    (tmp_path / "b.jsonl").write_text("\ufeff" + json.dumps({k.title(): f" {v} " for k, v in ROW.items()}) + "\r\n\r\n")
    assert load_corpus(tmp_path / "b.jsonl").equals(load_corpus(tmp_path / "a.jsonl"))
