"""`groundlab rsa`: how far the space of some vectors is like people's, and which variable the likeness rests on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from groundlab.config.settings import validated
from groundlab.config.studies import RsaSettings
from groundlab.errors import GroundlabError, some_of
from groundlab.geometry import rdms
from groundlab.geometry.alignment import Reference, Variables, removal
from groundlab.norms.controls import built_in_names, own_columns, word_variables
from groundlab.norms.matrices import MAX_RDM_WORDS, check_rdm_size, read_items, read_matrices
from groundlab.norms.triplets import read_triplets
from groundlab.notices import tell
from groundlab.stats.partial import false_discovery
from groundlab.stats.shares import estimate
from groundlab.store.keys import array_digest, digest
from groundlab.studies.folder import Study, studying
from groundlab.studies.vectors import Layer, WordVectors, by_layer, limited, open_vectors

MIN_WORDS, _MIN_WORDS_FOR_VARIABLES = 4, 10
_SHUFFLES, _SHUFFLES_IF_LARGE, _LARGE = 20, 5, 1000  # with many words, removing a shuffle changes next to nothing


class People(NamedTuple):
    words: list[str]
    judge: Callable[[np.ndarray], rdms.Judged]  # on the words in these places
    ratings: pd.DataFrame = pd.DataFrame()
    trials: Callable[[np.ndarray], np.ndarray] | None = None


def rsa(out: str | Path, **options: Any) -> pd.DataFrame:
    """Spearman's rho for each layer. Give `model` or `vectors`, and one of `norms`, `triplets` and `rdm`."""
    settings = validated(RsaSettings, options, "the options")
    with studying("rsa", out, settings) as study:
        people = _read_people(study, settings)
        words = limited(people.words, settings.max_words, settings.seed)
        remedy = f"Give --max-words {MAX_RDM_WORDS} or less, for a random sample."
        if settings.model:
            check_rdm_size(len(words), remedy)
        vectors = open_vectors(study, settings, words)
        check_rdm_size(len(vectors.words), remedy)
        if len(vectors.words) < MIN_WORDS:
            raise GroundlabError(f"RSA needs {MIN_WORDS} words with vectors, and has only: {some_of(vectors.words)}.")
        places = pd.Index(people.words).get_indexer(pd.Index(vectors.words))
        judged, variables = people.judge(places), _read_variables(study, settings, vectors.words, people.ratings)
        human = judged.pooled()
        if len(np.unique(human[~np.isnan(human)])) < 2:
            raise GroundlabError("People's distances are all the same, or all missing. Check the ratings or judgments.")
        study.facts |= {"human_hash": array_digest(human), "variables_hash": digest(variables.to_csv())}
        table = _align_layers(study, settings, vectors, human, people.trials(places) if people.trials else None)
        table["ceiling"] = rdms.noise_ceiling(judged, settings.seed)
        study.facts["best_layer"] = best = vectors.layers[table["rho"].fillna(-1).to_numpy().argmax()]
        model = rdms.cosine_rdm(_prepared(vectors.read(best), settings))
        tables = {"rsa": table} | _explain(study, settings, vectors, human, variables)
        study.publish(tables, rdms=(vectors.words, {"people": human, "vectors": model}))
    return table


def _read_people(study: Study, settings: RsaSettings) -> People:
    items = read_items(settings.items, study.language) if settings.items else None
    if settings.triplets:
        words, trials, raters = read_triplets(settings.triplets, study.language, items, settings.first_item)
        study.credit("triplets", settings.triplets, pd.DataFrame({"trials": [array_digest(trials), digest(words)]}))

        def among(places: np.ndarray) -> np.ndarray:
            return pd.Index(places).get_indexer(pd.RangeIndex(len(words)))[trials]

        return People(words, lambda places: rdms.from_triplets(among(places), raters, len(places)), trials=among)
    if settings.rdm:
        words, matrices = read_matrices(settings.rdm, study.language, items, settings.similarity)
        study.credit("rdm", ", ".join(settings.rdm), pd.DataFrame({"cells": [array_digest(matrices), digest(words)]}))
        return People(words, lambda places: rdms.from_matrices(matrices[:, places][:, :, places]))
    table = study.load("norms", str(settings.norms))
    ratings = table.ratings.dropna()
    if len(ratings) < len(table.ratings):
        tell(f"{len(table.ratings) - len(ratings):,} words lack a rating on some dimension, and are left out.")
    if ratings.empty:
        raise GroundlabError(f"No word of {settings.norms} has every rating. Choose dimensions with --columns.")

    def judge(places: np.ndarray) -> rdms.Judged:
        values = ratings.to_numpy()[places]
        return rdms.Judged(lambda _raters: rdms.euclidean_rdm(rdms.standardised(values)), 1)

    return People(ratings.index.tolist(), judge, table.numbers)


def _read_variables(study: Study, settings: RsaSettings, words: list[str], norms: pd.DataFrame) -> pd.DataFrame:
    """On the words that have them all."""
    extra = own_columns(pd.Index(words), settings.variables_file, study.language)
    names = (
        (extra.columns.tolist() or built_in_names(study.language)) if settings.variables is None else settings.variables
    )
    table = word_variables([name for name in names if name != "none"], pd.Index(words), [norms, extra], study.language)
    if settings.variables is None and (scarce := table.columns[2 * table.count() < len(words)].tolist()):
        tell(f"These variables are known for under half of the words, and are left out: {some_of(scarce)}.")
        table = table.drop(columns=scarce)
    table = table.dropna()
    if constant := table.columns[table.nunique() < 2].tolist():
        tell(f"These variables do not vary, and are left out: {some_of(constant)}.")
    table = table.drop(columns=constant)
    if table.shape[1] and len(table) < len(words):
        tell(f"{len(table):,} of {len(words):,} words have every variable, and are used for the tests of those.")
    return table


def _prepared(vectors: np.ndarray, settings: RsaSettings) -> np.ndarray:
    """A vector of zeros is no measurement: it stays as it is, and takes no part in standardising the others."""
    prepared, is_given = vectors.astype(float), vectors.any(axis=1)
    if settings.standardise and is_given.any():
        prepared[is_given] = rdms.standardised(prepared[is_given])
    return prepared


def _align_layers(
    study: Study, settings: RsaSettings, vectors: WordVectors, human: rdms.Rdm, trials: np.ndarray | None
) -> pd.DataFrame:
    people = Reference(human, settings.seed)
    people.shared_with(human)  # too few pairs are refused before any model runs

    def layers(own: WordVectors, permutations: int, label: str) -> dict[Layer, Any]:
        def align(layer_vectors: np.ndarray) -> dict[str, Any]:
            prepared = _prepared(layer_vectors, settings)
            row, draws = people.align(rdm := rdms.cosine_rdm(prepared), permutations)
            row |= {} if trials is None else {"accuracy": rdms.triplet_accuracy(rdm, trials)}
            return {"row": row, "draws": draws.tolist(), "empty": np.flatnonzero(~prepared.any(axis=1)).tolist()}

        key = (study.facts["human_hash"], study.facts["data"], settings.standardise, permutations, settings.seed)
        return dict(by_layer(study, own, label, key, align, "json"))

    trained, rows = layers(vectors, settings.permutations, "Comparing the spaces"), []
    untrained = layers(vectors.untrained, 0, "Comparing the untrained model") if vectors.untrained else {}
    for layer, found in trained.items():
        rows.append(row := {"layer": layer} | found["row"])
        if found["empty"]:
            place = "" if layer is None else f" at layer {layer}"
            tell(
                f"These words' vectors are all zeros{place}, so their pairs are left out: "
                f"{some_of(vectors.words[i] for i in found['empty'])}."
            )
        if untrained:
            row |= {"untrained_rho": untrained[layer]["row"]["rho"]}
            row |= estimate("over_untrained", np.subtract(found["draws"], untrained[layer]["draws"]))
    return _with_fdr(rows)


def _explain(
    study: Study, settings: RsaSettings, vectors: WordVectors, human: rdms.Rdm, table: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """The partial correlations of people's space and of each layer's, and what removing each variable does."""
    if not table.shape[1]:
        return {}
    rows = vectors.rows(table.index)
    human = squareform(squareform(human, checks=False)[np.ix_(rows, rows)], checks=False)
    if len(table) < _MIN_WORDS_FOR_VARIABLES or np.isfinite(human).sum() < _MIN_WORDS_FOR_VARIABLES:
        tell(f"The variables are not tested: that needs {_MIN_WORDS_FOR_VARIABLES} words and pairs with them all.")
        return {}
    people, variables = Reference(human, settings.seed), Variables(table, settings.seed)
    shuffles = settings.shuffles or (_SHUFFLES if len(table) <= _LARGE else _SHUFFLES_IF_LARGE)

    def explain(layer_vectors: np.ndarray) -> dict[str, list]:
        own = _prepared(layer_vectors[rows], settings)
        partial = variables.partial(np.where(np.isnan(human), np.nan, rdms.cosine_rdm(own)))
        return {"partial": partial, "removal": removal(own, people, variables.values, shuffles)}

    key = (study.facts["human_hash"], study.facts["variables_hash"], settings.standardise, shuffles, settings.seed)
    of_people = study.run.cache.json("people", key, lambda: variables.partial(human))
    partial, removed = [{"space": "people", "layer": None} | row for row in of_people], []
    for layer, found in by_layer(study, vectors, "Testing the variables", key, explain, "json"):
        partial += [{"space": "vectors", "layer": layer} | row for row in found["partial"]]
        removed += [{"layer": layer} | row for row in found["removal"]]
    return {"partial": _with_fdr(partial), "removal": _with_fdr(removed)}


def _with_fdr(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows).astype({"layer": "Int64"})
    table.insert(list(table).index("p") + 1, "p_fdr", false_discovery(table["p"].to_numpy(float)))
    return table
