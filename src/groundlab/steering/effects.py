"""From coded answers to each condition's shares and gains, with intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from groundlab.stats.shares import Shares, interval, mean_present, paired_gains, resampled_word_means, word_means

Answer = Mapping[str, Any]  # word, run, answer, properties, codes


def answer_shares(
    conditions: Sequence[Sequence[Answer]], words: Sequence[str], n_runs: int, categories: Sequence[str]
) -> Shares:
    """Each answer's share of each category. A repeated property counts once, an uncoded one not at all."""
    row_of = {word: row for row, word in enumerate(words)}
    shares = np.full((len(words), n_runs, len(conditions), len(categories)), np.nan)
    for condition, answers in enumerate(conditions):
        for answer in answers:
            if codes := [code for code in _distinct_codes(answer) if code]:
                counts = [codes.count(category) / len(codes) for category in categories]
                shares[row_of[answer["word"]], answer["run"] - 1, condition] = counts
    return shares


def mean_distinct_properties(answers: Sequence[Answer]) -> float:
    """Falls when steering makes a model repeat itself."""
    counts = [len(_distinct_codes(answer)) for answer in answers if answer["properties"]]
    return sum(counts) / len(counts) if counts else np.nan


def _distinct_codes(answer: Answer) -> list[str | None]:
    return list(dict(zip(map(str.lower, answer["properties"] or ()), answer["codes"] or (), strict=True)).values())


def summarise_effects(
    shares: Shares, categories: Sequence[str], controls: Mapping[int, Sequence[int]], seed: int
) -> pd.DataFrame:
    """One row for each condition and category. Condition 0 is the unsteered model.

    `controls` maps a condition to its random directions. The gain over them is the condition's gain less the mean of
    theirs, and its interval resamples the directions as well as the words and runs.
    """
    n_words, n_runs, n_conditions, n_categories = shares.shape
    means = word_means(shares)
    gains = paired_gains(means)
    resampled = np.stack([paired_gains(draw) for draw in resampled_word_means(shares, seed)])
    low, high = interval(resampled) if n_words > 1 else np.full((2, *gains.shape), np.nan)

    over_random = np.full((3, *gains.shape), np.nan)
    rng = np.random.default_rng(seed)
    for condition, own in controls.items():
        if own:
            over_random[0, condition] = gains[condition] - mean_present(gains[list(own)], axis=0)
        if len(own) > 1 and n_words > 1:
            drawn = rng.choice(own, size=(len(resampled), len(own)))
            theirs = mean_present(resampled[np.arange(len(resampled))[:, None], drawn], axis=1)
            over_random[1:, condition] = interval(resampled[:, condition] - theirs)

    answered = ~np.isnan(shares[..., 0])
    paired = answered.any(axis=1) & answered[:, :, :1].any(axis=1)
    return pd.DataFrame(
        {
            "number": np.arange(n_conditions).repeat(n_categories),
            "category": list(categories) * n_conditions,
            "share": mean_present(means, axis=0).ravel(),
            "gain": gains.ravel(),
            "ci_low": low.ravel(),
            "ci_high": high.ravel(),
            "n_answers": n_words * n_runs,
            "n_failed": (~answered).sum(axis=(0, 1)).repeat(n_categories),
            "n_words": paired.sum(axis=0).repeat(n_categories),
            "gain_over_random": over_random[0].ravel(),
            "over_random_low": over_random[1].ravel(),
            "over_random_high": over_random[2].ravel(),
        }
    )
