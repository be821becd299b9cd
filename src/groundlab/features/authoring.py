"""Build a cloze corpus: pick nouns from norms, and have a model write sentences for them."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence

import pandas as pd

from groundlab.config.settings import dimension_name
from groundlab.errors import GroundlabError, some_of
from groundlab.features.corpus import cloze_prefix
from groundlab.models.chat import Chat
from groundlab.norms.screening import COMPARISONS

WRITING_PROMPT = (
    "Write {n} different everyday sentences, one on each line. The last word of each must be '{noun}', and it must "
    "not appear earlier. Like an easy riddle, each should let a reader guess that last word. Theme: {theme}. "
    "Write in the language with the code '{language}'."
)
_MIN_PREFIX_CHARACTERS, _NOUNS_AT_ONCE = 12, 32

Row = dict[str, str]


def select_nouns(norms: pd.DataFrame, rules: Sequence[str], size: int, exclude: Collection[str] = ()) -> pd.DataFrame:
    """For each rule, such as "taste: gustatory >= 4, visual < 4", the words that go furthest on its first condition.

    A word that meets the rules of two categories is dropped from both.
    """
    norms = norms[~norms.index.isin(exclude)]
    passing = dict(_apply_rule(norms, rule) for rule in rules)
    if len(passing) < len(rules):
        raise GroundlabError("Two rules name the same category. Join their conditions with a comma.")
    n_categories = pd.Series([word for words in passing.values() for word in words], dtype=str).value_counts()
    rows = []
    for category, words in passing.items():
        if len(own := [word for word in words if n_categories[word] == 1]) < size:
            raise GroundlabError(f"Only {len(own)} words fit {category!r} alone. Loosen its rule, or lower --size.")
        rows += [{"noun": word, "category": category, "theme": category} for word in own[:size]]
    return pd.DataFrame(rows)


def _apply_rule(norms: pd.DataFrame, rule: str) -> tuple[str, list[str]]:
    category, _, text = rule.partition(":")
    conditions = [re.fullmatch(r"\s*(.+?)\s*([<>]=?)\s*(-?\d*\.?\d+)\s*", part) for part in text.split(",")]
    words = norms
    for condition in reversed(conditions):  # so that the first condition sorts last
        if condition is None or not category.strip():
            raise GroundlabError(f"{rule!r} is not a rule. Write it like 'taste: gustatory >= 4, visual < 3.5'.")
        if (name := dimension_name(condition[1])) not in norms:
            raise GroundlabError(f"The norms have no dimension {name!r}. Use one of {some_of(norms.columns, 20)}.")
        words = words[COMPARISONS[condition[2]](words[name], float(condition[3]))]
        words = words.sort_values(name, ascending="<" in condition[2], kind="stable")
    return category.strip().lower(), words.index.tolist()


def write_sentences(
    chat: Chat, nouns: Sequence[Row], written: Sequence[Row], n: int, prompt: str, language: str, attempts: int
) -> Iterator[list[Row]]:
    """Yield new valid rows, a batch at a time, until each noun has `n` with those written or the attempts run out."""
    have = {row["noun"]: [old["sentence"] for old in written if old["noun"] == row["noun"]] for row in nouns}
    for attempt in range(attempts):
        short = [row for row in nouns if len(have[row["noun"]]) < n]
        for start in range(0, len(short), _NOUNS_AT_ONCE):
            batch, new = short[start : start + _NOUNS_AT_ONCE], []
            questions = [_fill(prompt, row | {"n": str(n), "language": language}) for row in batch]
            # The seed moves on with the corpus, so that running again does not repeat the same failures.
            answers = chat.ask(questions, max_tokens=40 * n, seed=len(written) * attempts + attempt)
            for row, answer in zip(batch, answers, strict=True):
                for sentence in _valid_sentences(answer or "", row["noun"]):
                    if len(own := have[row["noun"]]) < n and sentence not in own:
                        own.append(sentence)
                        new.append(row | {"sentence": sentence, "written_by": chat.key})
            yield new


def _fill(prompt: str, fields: Mapping[str, str]) -> str:
    fields = {**fields, "theme": fields["theme"] or "any"}
    return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), prompt)


def _valid_sentences(answer: str, noun: str) -> Iterator[str]:
    for line in unicodedata.normalize("NFC", answer).replace("*", "").splitlines():
        sentence = " ".join(re.sub(r"^\s*(\d+[.)]|[-\u2022])\s*", "", line).split()).strip('"')
        try:
            prefix = cloze_prefix(sentence, noun)
        except GroundlabError:
            continue
        # A quoted noun is talked about, not used: "Here are sentences that end in 'tea'".
        if len(prefix) >= _MIN_PREFIX_CHARACTERS and prefix[-1] not in "'\"\u2018\u201c\u201e:":
            yield sentence
