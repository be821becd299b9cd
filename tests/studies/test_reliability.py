import numpy as np
import pandas as pd
import pytest

import groundlab as gl

WORDS = ["null", "list", "cat", "ice cream", "elk", "fox"]


def panel(seed, words=WORDS, raters="abcde"):
    rng = np.random.default_rng(seed)
    values = np.linspace(2, 6, len(words))[:, None] + rng.normal(size=(len(words), len(raters)))
    return pd.DataFrame(values.round().clip(1, 7), pd.Index(words, name="word"), pd.Index(list(raters), name="rater"))


def alpha(table):
    return table.shape[1] / (table.shape[1] - 1) * (1 - table.var().sum() / table.sum(axis=1).var())


def long(table):
    return table.stack().rename("rating").reset_index()


def alphas(tmp_path, text, **options):
    (tmp_path / "raw.csv").write_text(text)
    return gl.reliability(tmp_path / "raw.csv", tmp_path / "out", **options).query("statistic == 'cronbach_alpha'")


@pytest.mark.parametrize(
    "layout",
    [
        lambda table: long(table).sample(frac=1, random_state=0).to_csv(index=False, sep=";", decimal=","),
        lambda table: long(table).assign(dimension="Joy").to_csv(index=False),
        lambda table: table.to_csv(),
        lambda table: table.set_axis(range(1, 7), axis=1).to_csv(),
        lambda table: table.T.assign(age=40).to_csv(),
    ],
)
def test_every_layout_gives_the_same_alpha_and_a_code_is_no_rating(tmp_path, layout):
    table = panel(0)
    found = alphas(tmp_path, layout(table.assign(f=[1, 2, -99, 4, 5, 6])))
    assert found[["value", "n_raters"]].values.tolist() == [[pytest.approx(alpha(table)), 5]]
    means = gl.load_norms(tmp_path / "out/means.csv")
    assert means.shape == (6, 1) and means.loc["cat"].item() == pytest.approx(table.loc["cat"].mean())


@pytest.mark.parametrize(
    "layout",
    [
        lambda table: table.assign(Mean=table.mean(axis=1)).to_csv(),
        lambda table: table.to_csv() + "Total," + ",".join(map(str, table.sum())),
        lambda table: table.T.to_csv() + "Mean," + ",".join(map(str, table.mean(axis=1))),
        lambda table: long(table).to_csv(index=False) + f"Total,,{table.sum().sum()}",
        lambda table: table.T.set_axis([f"2024/01/0{n} 10:00" for n in range(5)]).to_csv(index_label="Timestamp"),
    ],
)
def test_totals_means_and_times_are_neither_raters_nor_words(tmp_path, layout):
    found = alphas(tmp_path, layout(panel(0)))
    assert found[["value", "n_words", "n_raters"]].values.tolist() == [[pytest.approx(alpha(panel(0))), 6, 5]]


def test_rows_that_may_be_words_or_raters_are_not_guessed(tmp_path):
    with pytest.raises(gl.GroundlabError, match="--word-column or --rater-column"):
        alphas(tmp_path, panel(0).T.to_csv(index_label="Name"))


@pytest.mark.parametrize("is_named", [True, False])
def test_alpha_is_the_mean_over_surveys_after_checks(tmp_path, is_named):
    first, second = panel(0), panel(1, ["ant", "bee", "cow", "dog"], "abxyz" if is_named else "vwxyz")
    rows = []
    for survey, table in enumerate((first, second)):
        check = pd.DataFrame({"word": "Chili", "rater": table.columns, "rating": 6, "sound": 2})
        check.loc[0, "sound"] = 7 if survey == 0 else 2
        rows += [
            own.assign(survey=survey, native="yes")
            for own in (long(table).assign(sound=lambda t: 8 - t["rating"]), check)
        ]
    raw = pd.concat(rows).drop(columns=[] if is_named else ["survey"])
    raw.loc[(raw["rater"] == "z").to_numpy(), "native"] = "no"
    found = alphas(tmp_path, raw.to_csv(index=False), checks=["chili: rating > sound, rating >= 5", "Native = Yes"])
    expected = (alpha(first.drop(columns="a")) + alpha(second.drop(columns="z"))) / 2
    assert (
        found[["value", "n_words", "n_raters", "n_surveys"]].values.tolist()
        == [[pytest.approx(expected), 10, 8, 2]] * 2
    )
    assert pd.read_csv(tmp_path / "out/raters.csv").query("not kept")["rater"].tolist() == ["a", "z"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checks": "cat"}, "is no check"),
        ({"checks": "dog: > 1"}, "Nobody rated"),
        ({"checks": "cat: joy > 1"}, "'joy' is no column"),
        ({"checks": "cat: > 9"}, "No rater passes"),
        ({"columns": "rater"}, "no column of numbers called"),
        ({"survey_column": "word"}, "two roles"),
        ({"scale": "7"}, "like 1-7"),
    ],
)
def test_mistakes(tmp_path, options, message):
    with pytest.raises(gl.GroundlabError, match=message):
        alphas(tmp_path, long(panel(0)).to_csv(index=False), **options)


def test_a_survey_export_with_its_key(tmp_path):
    wide = (
        panel(0)
        .T.set_axis([f"Q{n}" for n in range(6)], axis=1)
        .reset_index(drop=True)
        .assign(Q_time=[300, 412, 95, 630, 222])
    )
    wide.insert(0, "ResponseId", [f"R_{letter}" for letter in "abcde"])
    header, body = wide.to_csv(index=False).split("\n", 1)
    text = "\n".join([header, header.replace("Q", "How social is "), ",".join(['"{""ImportId"":""x""}"'] * 8), body])
    (tmp_path / "key.csv").write_text("question,word\n" + "".join(f"Q{n},{word}\n" for n, word in enumerate(WORDS)))
    assert alphas(tmp_path, text, items=tmp_path / "key.csv")["value"].item() == pytest.approx(alpha(panel(0)))
    with pytest.raises(gl.GroundlabError, match="unclear which columns are ratings"):
        alphas(tmp_path, text)


@pytest.mark.data
@pytest.mark.parametrize("how", ["--items", "--columns"])
def test_the_socialness_pilot_equals_psych(data, tmp_path, groundlab, how):
    files = [data / f"norms/Raw_Version{n}.csv" for n in (1, 2)]
    options = [how, data / "norms/Word_to_ID.csv"] if how == "--items" else [how, "*_R_Q1", "--scale", "1-7"]
    status, printed, _ = groundlab(
        "norms", "reliability", *files, *options, "--check", "Progress = 100", "--out", tmp_path
    )
    expected = pd.read_csv(data.parent / "expected/socialness_pilot_reliability.csv", index_col=0)
    found = pd.read_csv(tmp_path / "reliability.csv", index_col="statistic").loc[expected.index, expected.columns]
    np.testing.assert_allclose(found, expected, atol=1e-8, rtol=0)
    assert status == 0 and "36 of 43 responses" in printed
