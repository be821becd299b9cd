"""The pages of the studies of norms."""

import pandas as pd

from groundlab.errors import some_of
from groundlab.report import norm_figures as figures
from groundlab.report.sections import Section, shown
from groundlab.report.wording import correlation, p_value, radar_range, with_interval
from groundlab.store.run import Run

_MAX_SPOKES, _MAX_CLASSES, _MAX_PANELS, _MAX_IN_MATRIX = 16, 8, 16, 60
_MOMENTS = {
    "Dimension": ("dimension", ""),
    "Words": ("n", ","),
    "Mean": ("mean", ".3f"),
    "SD": ("sd", ".3f"),
    "SE": ("se", ".3f"),
}


def describe_sections(run: Run, ratings: pd.DataFrame, words: list[str]) -> list[Section]:
    more = {"SE of a word": ("rating_se", ".3f"), "Uniqueness": ("uniqueness", correlation)}
    note = (
        "SE is that of the mean over words. The SE of a word, which Chen et al. report, needs SDs and counts of "
        "raters. Uniqueness is the share of variance that the other dimensions leave."
    )
    sections, profile = (
        [Section("Dimensions", (), shown(run.read_table("dimensions.csv"), _MOMENTS | more), note)],
        run.manifest["profile"],
    )
    spokes = ratings if ratings.shape[1] <= _MAX_SPOKES else ratings[profile]
    if words and 3 <= spokes.shape[1] <= _MAX_SPOKES:
        low, high = radar_range(spokes)
        sections.append(
            Section(
                "Profiles",
                [
                    (
                        figures.radars(spokes, words),
                        f"The centre is {low:g}, and the outer ring {high:g}. Choose words with --words.",
                    )
                ],
            )
        )
    if run.has("dominance.csv"):
        table = run.read_table("dominance.csv")
        about = shown(
            table.drop_duplicates("dominant"),
            {
                "Dominant": ("dominant", ""),
                "Words": ("n", ","),
                "Share": ("share", ".1%"),
                "Exclusivity": ("exclusivity", ".1%"),
            },
        )
        means = table.pivot(index="dominant", columns="dimension", values="mean_rating").loc[about["Dominant"], profile]
        note = (
            "Mean ratings of the words that each dimension dominates. Exclusivity is the range over the sum, on: "
            f"{some_of(profile, 16)}."
        )
        sections.append(
            Section(
                "Dominance and exclusivity",
                (),
                pd.concat([about, means.map("{:.2f}".format).reset_index(drop=True)], axis=1),
                note,
            )
        )
    if run.has("by_pos.csv"):
        table = run.read_table("by_pos.csv")
        table = table[table["pos"].isin(table["pos"].unique()[:_MAX_CLASSES])]
        cells = table.assign(
            cell=[
                f"{mean:.2f} ({sd:.2f})".replace(" (nan)", "")
                for mean, sd in zip(table["mean"], table["sd"], strict=True)
            ]
        )
        wide = cells.pivot(index="dimension", columns="pos", values="cell").loc[ratings.columns, table["pos"].unique()]
        wide.columns = pd.Index([f"{pos} ({table['n'][table['pos'] == pos].max():,})" for pos in wide])
        chart = figures.dominance_by_pos(table) if "dominant_share" in table else None
        sections.append(
            Section("By part of speech", [(chart, "The largest classes.")], wide.reset_index(names="Mean (SD)"))
        )
    if 1 < ratings.shape[1] <= _MAX_IN_MATRIX:
        sections.append(
            Section(
                "Correlations",
                [
                    (
                        figures.correlation_map(run.read_table("correlations.csv")),
                        "Pearson's r, over the words that have both ratings.",
                    )
                ],
            )
        )
    return sections


def compare_sections(run: Run, ours: pd.DataFrame, theirs: pd.DataFrame) -> list[Section]:
    table = run.read_table("validity.csv")
    pairs = table.dropna()[["dimension", "other_dimension"]].head(_MAX_PANELS).to_numpy()
    points = pd.concat(
        pd.DataFrame({"x": ours[a], "y": theirs[b], "panel": a if a == b else f"{a}, {b}"}) for a, b in pairs
    )
    columns = {
        "Dimension": ("dimension", ""),
        "In the other set": ("other_dimension", ""),
        "Words": ("n", ","),
        "Spearman": ("spearman", with_interval),
        "p": ("p", p_value),
        "Pearson": ("pearson", correlation),
        "ln BF10": ("ln_bf10", ",.1f"),
        "ln BF, positive": ("ln_bf_positive", ",.1f"),
    }
    note = (
        "Intervals are 95%, over words. The Bayes factors are for Pearson's r under a uniform prior: two-sided, "
        "and for a positive r."
    )
    return [
        Section(
            "Validity",
            [(figures.scatters(points, "this set", "the other set"), "Each point is a word.")],
            shown(table, columns),
            note,
        )
    ]


def reliability_sections(run: Run) -> list[Section]:
    table, surveys, raters = (run.read_table(f"{name}.csv") for name in ("reliability", "surveys", "raters"))
    wide = table.pivot(index="dimension", columns="statistic", values="value").loc[
        table["dimension"].unique(), table["statistic"].unique()
    ]
    chart = figures.reliabilities(surveys, "cronbach_alpha" if "cronbach_alpha" in wide else "ICC1k_all_ratings")
    note = (
        "Means over surveys. ICC1 is one-way, ICC2 absolute agreement and ICC3 consistency; k is for the panel's "
        "mean. All but the last use the raters who rated every word of a survey. means.csv has the norms, from all "
        "ratings that pass."
    )
    sections = [
        Section(
            "Reliability",
            [(chart, "Each point is a survey, and the bar their mean.")],
            wide.map(correlation).reset_index(names="Dimension"),
            note,
        )
    ]
    if not raters["kept"].all():
        columns = {
            "Survey": ("survey", ""),
            "Rater": ("rater", ""),
            "Words rated": ("n_words", ","),
            "Failed": ("failed", ""),
        }
        sections.append(Section("Left out", (), shown(raters[~raters["kept"]], columns)))
    return sections


def lexical_sections(run: Run) -> list[Section]:
    table = run.read_table("lexical.csv")
    columns = {
        "Predictor": ("composite", ""),
        "ln BF10": ("ln_bf10", ".2f"),
        "β": ("beta", ".3g"),
        "t": ("t", ".2f"),
        "p": ("p", p_value),
        "R²": ("r2_full", correlation),
        "ΔR²": ("delta_r2", correlation),
    }
    caption = (
        "Each predictor with the controls, against the controls alone, under a JZS prior of scale .354. Above 3 is "
        "strong evidence."
    )
    return [Section("Evidence", [(figures.bayes_factors(table), caption)])] + [
        Section(
            str(outcome),
            (),
            shown(own, columns),
            f"The null model has R² = {correlation(own['r2_null'].iloc[0])}. β is unstandardised.",
        )
        for outcome, own in table.groupby("outcome", sort=False)
    ]


def select_sections(run: Run, candidates: pd.DataFrame) -> list[Section]:
    stimuli = run.read_table("stimuli.csv").set_axis(["word", *candidates], axis=1)
    chart = figures.stimuli_in_pool(candidates, stimuli) if candidates.shape[1] > 1 else None
    columns = {"Word": ("word", "")} | {str(name): (str(name), ".3g") for name in candidates}
    sections = [
        Section("The stimuli", [(chart, "Each control against the variable that is spread.")], shown(stimuli, columns))
    ]
    if run.has("clusters.csv"):
        words = run.read_table("clusters.csv").set_axis(["word", *candidates, "cluster"], axis=1)
        groups, spread = words.groupby("cluster"), candidates.columns[0]
        table = (
            groups[spread]
            .agg(["size", "mean", "std"])
            .assign(examples=groups["word"].agg(lambda own: ", ".join(own[:: max(1, len(own) // 6)][:6])))
        )
        columns = {
            "Cluster": ("cluster", ""),
            "Words": ("size", ","),
            f"Mean {spread}": ("mean", ".2f"),
            "SD": ("std", ".2f"),
            "Examples": ("examples", ""),
        }
        sections.append(
            Section(
                "Clusters",
                (),
                shown(table.reset_index(), columns),
                f"The stimuli are from cluster {run.manifest['cluster']}. Choose another with --cluster.",
            )
        )
    return sections
