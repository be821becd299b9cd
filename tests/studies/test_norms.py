import base64
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

import groundlab as gl

COLUMNS = ["Visual.mean", "auditory", "taste", "smell", "tactile", "hand/arm", "head"]


@pytest.fixture
def senses(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(5 * rng.beta(2, 3, (80, 7)), [f"词{'x' * (n % 5)}{n}" for n in range(80)], COLUMNS)
    table.iloc[0], table.iloc[1] = [4, 1, 0, 0, 0, 3, 0], 0
    extra = {"embodiment": rng.uniform(0, 6, 80), "visual_sd": 1.5, "POS": ["N", "<b>V</b>"] * 40}
    table.assign(**extra).to_csv(tmp_path / "senses.csv", index_label="word")
    return table


def test_composites_by_their_definitions(senses, tmp_path):
    table = gl.load_norms(tmp_path / "senses.csv", columns="composites")
    by_hand = {
        "pse": 4 + 4 * (1 - 4 / 8),
        "pse_perceptual": 4 + 4 * (1 - 4 / 5),
        "max": 4,
        "sum": 8,
        "euclidean": 26**0.5,
        "minkowski3": 92 ** (1 / 3),
    }
    assert table.iloc[0][list(by_hand)].to_dict() == pytest.approx(by_hand) and table["pse"].iloc[1] == 0
    first = PCA(1).fit_transform(stats.zscore(senses, ddof=1))[:, 0]
    np.testing.assert_allclose(table["pc1"], first * np.sign(first @ senses.sum(axis=1)), atol=1e-9)


def test_describe(senses, tmp_path):
    out = tmp_path / "out"
    table = gl.describe_norms(tmp_path / "senses.csv", out, raters=25, words=[senses.index[3]]).set_index("dimension")
    others = gl.load_norms(tmp_path / "senses.csv").drop(columns="visual.mean")
    values, visual = senses["Visual.mean"], table.loc["visual.mean"]
    unique = 1 - LinearRegression().fit(others, values).score(others, values)
    assert visual[["mean", "se", "rating_se", "uniqueness"]].tolist() == pytest.approx(
        [values.mean(), stats.sem(values), 0.3, unique]
    )
    words, by_pos, dominance = (pd.read_csv(out / f"{name}.csv") for name in ("words", "by_pos", "dominance"))
    assert words["dominant"].tolist() == senses.idxmax(axis=1).str.lower().tolist()  # never embodiment
    assert words.loc[0, ["exclusivity", "perceptual_exclusivity", "action_exclusivity"]].tolist() == [0.5, 0.8, 1]
    row = by_pos.query("pos == 'N' and dimension == 'head'").iloc[0]
    assert (row["mean"], row["dominant_share"]) == pytest.approx(
        (senses["head"][::2].mean(), (senses[::2].idxmax(axis=1) == "head").mean())
    )
    row = dominance.query("dominant == 'taste' and dimension == 'head'").iloc[0]
    assert row["mean_rating"] == pytest.approx(senses["head"][senses.idxmax(axis=1) == "taste"].mean())
    assert "<b>V" not in (out / "report.html").read_text() and senses.index[3] in figures_of(out)


def test_describe_takes_everything_over_the_columns_chosen(senses, tmp_path):
    gl.describe_norms(tmp_path / "senses.csv", tmp_path / "out", columns=COLUMNS[:5])
    assert pd.read_csv(tmp_path / "out/words.csv").loc[0, ["exclusivity", "sum", "pse"]].tolist() == [0.8, 5, 4.8]


def figures_of(folder):
    return "".join(
        base64.b64decode(own).decode() for own in re.findall(r"base64,([^\"]+)", (folder / "report.html").read_text())
    )


def test_compare_joins_by_word_and_pairs_by_meaning(senses, tmp_path, groundlab):
    other = (senses[["Visual.mean", "tactile"]] + np.random.default_rng(1).normal(size=(80, 2)))[:9:-1]
    other.set_axis(["vision", "Haptic"], axis=1).to_csv(tmp_path / "other.csv", index_label="word")
    assert (
        groundlab("norms", "compare", tmp_path / "senses.csv", tmp_path / "other.csv", "--out", tmp_path / "out")[0]
        == 0
    )
    table = pd.read_csv(tmp_path / "out/validity.csv")
    assert table[["dimension", "other_dimension", "n"]].values.tolist() == [
        ["visual.mean", "vision", 70],
        ["tactile", "haptic", 70],
    ]
    np.testing.assert_allclose(table["spearman"], [other[name].corr(senses[name], method="spearman") for name in other])
    assert "70 of 80 words match other.csv" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(("column", "spelled"), [("ERR", lambda e: 100 * e), ("accuracy", lambda e: 1 - e)])
def test_lexical_on_the_users_own_files_equals_least_squares(senses, tmp_path, column, spelled):
    rng = np.random.default_rng(2)
    errors, counts = rng.uniform(0, 0.3, 80), rng.integers(1, 5000, 80)
    decisions = pd.DataFrame(
        {"RT": rng.normal(700, 50, 80), column: spelled(errors), "Frequency": counts}, senses.index
    )
    decisions[::-1].to_csv(tmp_path / "ld.csv", index_label="word")
    table = gl.lexical_decision(tmp_path / "senses.csv", tmp_path / "out", decisions=tmp_path / "ld.csv")
    row = table.query("outcome == 'ERR_asin' and composite == 'max'").iloc[0]
    x, y = np.column_stack([senses.index.str.len(), np.log10(counts), senses.max(axis=1)]), np.arcsin(errors**0.5)
    fit = LinearRegression().fit(x, y)
    assert (row["beta"], row["r2_full"]) == pytest.approx((fit.coef_[2], fit.score(x, y)))
    assert len(table) == 18 and set(table["outcome"]) == {"RT", "ERR_asin"} and "embodiment" in set(table["composite"])


@pytest.mark.data
@pytest.mark.parametrize(("norms", "name"), [("zhong", "zhong"), ("lancaster", "elp")])
def test_lexical_equals_bayesfactor(data, tmp_path, groundlab, norms, name):
    strokes = ["--controls-file", data.parent / "expected/zhong_strokes.csv"] * (norms == "zhong")
    assert groundlab("norms", "lexical", norms, *strokes, "--out", tmp_path)[0] == 0
    expected = pd.read_csv(data.parent / f"expected/{name}_lexical_decision.csv", index_col=[0, 1])
    found = pd.read_csv(tmp_path / "lexical.csv", index_col=[0, 1]).loc[expected.index, expected.columns]
    np.testing.assert_allclose(found, expected, atol=1e-6, rtol=0)


@pytest.mark.data
def test_dominance_and_exclusivity_equal_the_publishers(data, tmp_path):
    gl.describe_norms("zhong", tmp_path)
    ours, theirs = (
        pd.read_csv(tmp_path / "words.csv"),
        pd.read_excel(data / "norms/SensorimotorNormsforChineseNouns.xlsx", engine="calamine"),
    )
    np.testing.assert_allclose(
        ours[["exclusivity", "action_exclusivity"]],
        theirs[["exclusivity_sensorimotor", "effector_exclusivity"]],
        atol=1e-8,
    )
    labels = theirs["dominant_sensorimotor"].replace({"tactile": "haptic"})
    assert (ours["dominant"] == labels).mean() > 0.95  # theirs spell ties and effectors otherwise, and a few are wrong


def test_composites_rank_against_features(senses, tmp_path, groundlab):
    pse = gl.load_norms(tmp_path / "senses.csv", columns="pse")["pse"]
    pd.Series({word: {"9": {"3": value + 1, "4": 1 + len(word)}} for word, value in pse.items()}).to_json(
        tmp_path / "prompt1.json"
    )
    arguments = ("--norms", tmp_path / "senses.csv", "--columns", "pse", "--language", "zh", "--controls", "length")
    assert groundlab("rank", "--activations", tmp_path, *arguments, "--out", tmp_path / "out")[0] == 0
    assert pd.read_csv(tmp_path / "out/ranking.csv").iloc[0][["dimension", "feature", "r"]].tolist() == [
        "pse",
        3,
        pytest.approx(1),
    ]
