import numpy as np
import pandas as pd
import pytest
from scipy import stats

from groundlab.steering.effects import answer_shares, summarise_effects
from groundlab.tasks.coder import CATEGORIES


def answer(word, run, **codes):
    return {"word": word, "run": run, "properties": list(codes) or None, "codes": list(codes.values()) or None}


def social(table, number):
    return table[(table["number"] == number) & (table["category"] == "social")].iloc[0]


def test_failures_are_missing_and_gains_are_paired_by_word():
    plain = [answer("a", 1, x="social", y="verbal"), answer("a", 2), answer("b", 1, x="social"), answer("b", 2)]
    steered = [
        answer("b", 1),
        answer("b", 2),
        answer("a", 1, x="social"),
        answer("a", 2, x="social", X="social", y="verbal"),
    ]
    table = summarise_effects(answer_shares([plain, steered], ["a", "b"], 2, CATEGORIES), CATEGORIES, {}, seed=0)
    assert social(table, 0)[["share", "gain", "n_failed", "n_words"]].tolist() == [0.75, 0, 2, 2]
    assert social(table, 1)[["share", "gain", "n_answers", "n_failed", "n_words"]].tolist() == [0.75, 0.25, 4, 2, 1]


def test_a_condition_with_no_readable_answer_has_no_numbers():
    shares = np.stack([np.full((5, 2, 4), 0.25), np.full((5, 2, 4), np.nan)], axis=2)
    assert social(summarise_effects(shares, CATEGORIES, {}, 0), 1)[["share", "gain", "ci_low", "ci_high"]].isna().all()


def test_with_one_run_the_interval_is_scipys_bootstrap_over_words():
    shares = np.random.default_rng(0).dirichlet(np.ones(4), size=(120, 1, 2))
    differences = shares[:, 0, 1, 2] - shares[:, 0, 0, 2]
    expected = stats.bootstrap([differences], np.mean, method="percentile", random_state=1).confidence_interval
    row = social(summarise_effects(shares, CATEGORIES, {}, 0), 1)
    assert row["gain"] == pytest.approx(differences.mean())
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(expected, abs=0.004)


def test_runs_are_resampled_within_words():
    # Every word has the same mean, so all of the width comes from the runs: an SD of .5 over 25 x 4 answers.
    shares = np.zeros((25, 4, 2, 4))
    shares[:, ::2, 1] = 1
    row = social(summarise_effects(shares, CATEGORIES, {}, 0), 1)
    assert [row["ci_low"], row["ci_high"]] == pytest.approx([0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05], abs=0.012)


def test_the_gain_over_random_directions_allows_for_their_spread():
    levels = np.array([0.2, 0.6, 0.2, 0.3, 0.4, 0.5])
    shares = np.broadcast_to(levels[:, None], (30, 2, 6, 4))
    table = summarise_effects(shares, CATEGORIES, {1: [2, 3, 4, 5]}, 0)
    row = social(table, 1)
    assert row["gain_over_random"] == pytest.approx(0.25)
    assert row["ci_low"] == pytest.approx(row["ci_high"])
    assert row["over_random_low"] < 0.16 and row["over_random_high"] > 0.34
    assert pd.isna(social(table, 2)["gain_over_random"])
