"""How well a model guesses the nouns of a cloze corpus."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.stats import rankdata

if TYPE_CHECKING:
    from groundlab.models.model import Model


def score_guesses(model: "Model", corpus: pd.DataFrame) -> pd.DataFrame:
    """For each category, the right noun's rank among all the corpus's nouns, by the logit of its first token.

    Chance is measured, not assumed: the rank of the same noun after the sentences of its category's other nouns.
    So neither common words nor knowing the category scores above it.
    """
    noun_of, nouns = pd.factorize(corpus["noun"])
    examples = corpus.drop_duplicates("noun")
    prefixes = examples["prefix"].tolist()
    gaps = [
        " " * sentence[len(prefix) :].startswith(" ")
        for prefix, sentence in zip(prefixes, examples["sentence"], strict=True)
    ]
    completed = model.tokenize([prefix + gap + noun for prefix, gap, noun in zip(prefixes, gaps, nouns, strict=True)])
    first_tokens = [
        ids[min(len(before), len(ids) - 1)] for before, ids in zip(model.tokenize(prefixes), completed, strict=True)
    ]
    logits = model.logits(corpus["prefix"].tolist(), first_tokens, progress="Guessing the nouns").numpy()
    ranks = rankdata(-logits, axis=1)  # nouns that start alike share their mean rank

    rows = []
    for category, members in corpus.groupby("category").indices.items():
        own = np.unique(noun_of[members])
        is_right = noun_of[members, None] == own
        within = ranks[members][:, own]
        right, chance = within[is_right], within[~is_right] if len(own) > 1 else np.array([np.nan])
        rows.append(
            {
                "category": category,
                "median_rank": np.median(right),
                "chance_rank": np.median(chance),
                "top_10": np.mean(right <= 10),
                "chance_top_10": np.mean(chance <= 10) if len(own) > 1 else np.nan,
            }
        )
    return pd.DataFrame(rows)
