"""`groundlab norms select`: a set of stimuli for an odd-one-out study, and its trials."""

from pathlib import Path
from typing import Any

import pandas as pd

from groundlab.config.settings import validated
from groundlab.config.studies import SelectSettings
from groundlab.errors import GroundlabError, some_of
from groundlab.geometry.rdms import standardised
from groundlab.geometry.stimuli import all_triplets, choose_stimuli, spectral_clusters
from groundlab.norms.controls import built_in_names, own_columns, word_variables
from groundlab.norms.description import correlation_matrix
from groundlab.norms.joins import match_words
from groundlab.norms.reader import headword
from groundlab.norms.registry import load_words
from groundlab.notices import tell
from groundlab.store.keys import digest, file_sha256
from groundlab.store.run import Run
from groundlab.studies.folder import Study, studying
from groundlab.studies.vectors import open_vectors

_MAX_CLUSTERS, _WORDS_PER_STIMULUS = 8, 4
_TO_FILL_IN = ("stimuli.csv", "triplets.csv")


def select_stimuli(norms: str | Path, out: str | Path, **options: Any) -> pd.DataFrame:
    """Words that are spread on the dimension `spread`. With `model` or `vectors`, they come from one cluster."""
    settings = validated(SelectSettings, {"norms": norms, **options}, "the options")
    with studying("norms select", out, settings) as study:
        _check_unedited(study.run)
        pool, clusters = _pool(study, settings), None
        spread, candidates = pool.columns[0], pool
        if settings.model or settings.vectors:
            clusters = _clusters(study, settings, pool)
            study.facts["cluster"] = chosen = _chosen_cluster(
                clusters.groupby("cluster")[spread].agg(["size", "std"]), settings
            )
            candidates = clusters[clusters["cluster"] == chosen].drop(columns="cluster")
        elif settings.clusters or settings.cluster:
            raise GroundlabError("Clusters need vectors. Give --model or --vectors.")
        values = candidates.to_numpy()
        stimuli = candidates.iloc[choose_stimuli(values[:, 0], values[:, 1:], settings.size, settings.seed)]
        study.facts |= {"spread": spread, "n_candidates": len(candidates), "stimuli_hash": digest(stimuli.to_csv())}
        tables = {"stimuli": stimuli.reset_index(), "triplets": all_triplets(stimuli.index.tolist(), settings.seed)}
        tables |= {"correlations": correlation_matrix(stimuli)}
        study.publish(
            tables | {"clusters": None if clusters is None else clusters.reset_index()}, candidates=candidates
        )
        study.run.note(written={name: file_sha256(study.run.folder / name) for name in _TO_FILL_IN})
    return tables["stimuli"]


def _check_unedited(run: Run) -> None:
    for name, sha256 in run.manifest.get("written", {}).items():
        if run.has(name) and file_sha256(run.folder / name) != sha256:
            raise GroundlabError(f"{run.folder / name} has been edited, and may hold answers. Choose another --out.")


def _pool(study: Study, settings: SelectSettings) -> pd.DataFrame:
    """The words to choose from: the variable to spread, and then the controls."""
    table = study.load("norms", settings.norms)
    pool = table.choose([settings.spread]).ratings.dropna()
    if pool.shape[1] > 1 or pool.iloc[:, 0].nunique() < 2:
        raise GroundlabError(f"{settings.spread} is not one dimension that varies. Give one as --spread.")
    if settings.words:
        asked = load_words(settings.words, study.language)
        pool = pool.loc[list(dict.fromkeys(match_words(asked, pool.index, table.name).values()))]
    if settings.length:
        pool = pool[pool.index.map(headword).str.len().to_series().between(*settings.length).to_numpy()]
    _check_enough(len(pool), settings.size)
    extra = own_columns(pool.index, settings.controls_file, study.language)
    usual = [name for name in built_in_names(study.language) if name != "concreteness"]
    names = [
        name
        for name in ([*usual, *extra] if settings.controls is None else settings.controls)
        if name not in (*pool, "none")
    ]
    whole = pool.join(word_variables(names, pool.index, [table.numbers, extra], study.language)).dropna()
    if taken := {"word", "cluster"} & set(whole):
        raise GroundlabError(f"The results have a column {some_of(taken)} of their own. Rename yours.")
    tell(f"{len(whole):,} words can be chosen from.")
    _check_enough(len(whole), settings.size)
    return whole.rename_axis("word")


def _check_enough(n_words: int, size: int) -> None:
    if n_words < size:
        raise GroundlabError(f"Only {n_words} words fit, and --size is {size}. Lower it, or allow more words.")


def _clusters(study: Study, settings: SelectSettings, pool: pd.DataFrame) -> pd.DataFrame:
    vectors = open_vectors(study, settings, pool.index.tolist(), one_layer=True)
    n_words, study.facts["layer"] = len(vectors.words), vectors.layers[0]
    _check_enough(n_words, settings.size)
    n_clusters = settings.clusters or min(_MAX_CLUSTERS, max(2, n_words // (_WORDS_PER_STIMULUS * settings.size)))
    if n_words < 2 * n_clusters:
        raise GroundlabError(f"{n_words} words cannot make {n_clusters} clusters. Lower --clusters.")
    labels = spectral_clusters(standardised(vectors.read(vectors.layers[0])), n_clusters, settings.seed)
    return pool.loc[vectors.words].assign(cluster=labels)


def _chosen_cluster(clusters: pd.DataFrame, settings: SelectSettings) -> int:
    """The one asked for; or the most spread of those with words to spare, or else of those with enough."""
    asked = clusters if settings.cluster is None else clusters[clusters.index == settings.cluster]
    for needed in (_WORDS_PER_STIMULUS * settings.size, settings.size):
        if len(enough := asked[asked["size"] >= needed]):
            return int(enough.index.tolist()[enough["std"].argmax()])
    sizes = ", ".join(map(str, clusters["size"]))
    raise GroundlabError(
        f"The clusters have {sizes} words, and --size is {settings.size}. Lower it, or change --clusters or --cluster."
    )
