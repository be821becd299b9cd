"""Check a run's coder against a person: export a blind sample of its properties, and score their labels."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from groundlab.errors import GroundlabError, some_of
from groundlab.norms.lists import read_text_columns
from groundlab.stats.agreement import agreement, kappa
from groundlab.stats.shares import N_RESAMPLES, estimate
from groundlab.store.files import write_text
from groundlab.store.keys import digest
from groundlab.store.run import Run, table_to_csv
from groundlab.tasks.coder import CATEGORIES, CODES
from groundlab.tasks.file_coder import FileCoder, pair_key


def export_sample(
    folder: str | Path, out: str | Path, size: int = 400, conditions: Sequence[str] = (), seed: int = 0
) -> pd.DataFrame:
    """Draw as many from each condition and code, so that rare categories are measured too. The file shows neither."""
    run, out = Run(folder), Path(out)
    if out.exists() or out.suffix.lower() != ".csv":
        raise GroundlabError(f"{out} must be a new .csv file, since one that exists may hold your labels.")
    properties, codes = _coded_properties(run, conditions)
    strata = properties.sample(frac=1, random_state=seed).groupby(["condition", "code"])
    if size < 2 * strata.ngroups:
        raise GroundlabError(f"{strata.ngroups} conditions and codes need a size of {2 * strata.ngroups} or more.")
    drawn = strata.head(size // strata.ngroups).join(strata.size().rename("population"), on=["condition", "code"])
    design = {"codes": codes, "drawn": drawn.to_dict("list")}
    name = f"s-{digest(design)[:8]}"
    # The key outlasts the run's other results, since labels take hours.
    run.write_text(f"samples/{name}.json", json.dumps(design))
    sheet = (
        drawn[["word", "property"]].drop_duplicates().sample(frac=1, random_state=seed).assign(label="", sample=name)
    )
    write_text(out, "\ufeff" + table_to_csv(sheet))  # the mark tells a spreadsheet that this is UTF-8
    return sheet


def sample_agreement(folder: str | Path, labels: str | Path) -> pd.DataFrame:
    """For each condition, weighted back to all its properties. Rows that were left blank are left out."""
    run, labels = Run(folder), Path(labels)
    names = {row["sample"].lower() for row in read_text_columns(labels, ["word", "property"], ["sample"])} - {""}
    keys = [key for key in (run.folder / "samples").glob("*.json") if {key.stem} == names]
    if not keys:
        raise GroundlabError(f"The `sample` column of {labels} must name one sample of {folder}. Check both.")
    design = json.loads(keys[0].read_bytes())
    drawn, coder = pd.DataFrame(design["drawn"]), FileCoder(labels, design["codes"])
    drawn["label"] = coder.code(list(zip(drawn["word"], drawn["property"], strict=True)))
    rows = [{"condition": name} | _measure(own, coder.categories) for name, own in drawn.groupby("condition")]
    table = pd.DataFrame(rows)
    run.write_table(f"samples/{keys[0].stem}-agreement.csv", table)
    return table


def _coded_properties(run: Run, conditions: Sequence[str]) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Those of the conditions or models asked for, by default all but the controls; and the run's categories."""
    rows = [
        (answer.get("condition") or answer["model"], *pair_key(answer["word"], text), code)
        for answer in (run.read_rows("answers.jsonl") if run.has("answers.jsonl") else ())
        for text, code in dict(zip(answer.get("properties") or (), answer.get("codes") or (), strict=False)).items()
        if code
    ]
    if not rows:
        raise GroundlabError(
            f"{run.folder} has no coded properties. Give a run that steered, or one of a property task."
        )
    table = pd.DataFrame(rows, columns=["condition", "word", "property", "code"])
    known = table["condition"].unique().tolist()
    if unknown := set(conditions) - set(known):
        raise GroundlabError(f"{run.folder} has no condition {some_of(unknown)}. Use some of {some_of(known)}.")
    if run.has("steering.csv"):
        steering = run.read_table("steering.csv")
        known, categories = (
            steering["condition"][steering["control_for"].isna()].tolist(),
            steering["category"].unique(),
        )
    else:
        categories = run.manifest["task"]["categories"] or CATEGORIES
    codes = CODES if set(categories) == set(CATEGORIES) else {name: [] for name in categories}
    return table[table["condition"].isin(conditions or known)], codes


def _measure(drawn: pd.DataFrame, categories: Sequence[str]) -> dict[str, Any]:
    """Each code is a stratum. Intervals draw each stratum's labels from their posterior under Jeffreys' prior."""
    counts: dict[str, Any] = {
        "n_labelled": int(drawn["label"].notna().sum()),
        "n_blank": int(drawn["label"].isna().sum()),
    }
    confusions, rng = np.zeros((1 + N_RESAMPLES, len(categories), len(categories))), np.random.default_rng(0)
    for code, stratum in drawn.groupby("code"):
        labelled, column = np.array([(stratum["label"] == name).sum() for name in categories]), categories.index(code)
        if not labelled.any():
            return counts | {"note": f"label more rows: none that the coder called {code} has a label"}
        # Half an agreement and half a disagreement, so that a small stratum with no error is not taken for certain.
        prior = np.where(np.arange(len(categories)) == column, 0.5, 0.5 / (len(categories) - 1))
        shares = np.vstack([labelled / labelled.sum(), rng.dirichlet(labelled + prior, N_RESAMPLES)])
        confusions[..., column] = shares * stratum["population"].iloc[0]
    biases = (confusions.sum(axis=1) - confusions.sum(axis=2)) / confusions.sum(axis=(1, 2))[:, None]
    row = estimate("agreement", agreement(confusions)) | estimate("kappa", kappa(confusions)) | counts
    for name, values in zip(categories, biases.T, strict=True):
        row |= estimate(f"bias_{name}", values)
    return row
