"""`groundlab probe`: how much of each rating a ridge regression recovers from word vectors."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from groundlab.config.settings import validated
from groundlab.config.studies import ProbeSettings
from groundlab.errors import GroundlabError, some_of
from groundlab.geometry.alignment import Reference
from groundlab.geometry.probing import MIN_WORDS, check_probe_size, predict, probe_layer, space_p
from groundlab.geometry.rdms import euclidean_rdm, standardised
from groundlab.models.checkpoint import EMBEDDINGS
from groundlab.norms.registry import cues_of
from groundlab.notices import tell
from groundlab.stats.partial import false_discovery
from groundlab.stats.shares import estimate
from groundlab.store.cache import Arrays
from groundlab.store.keys import array_digest, digest
from groundlab.studies.folder import Study, studying
from groundlab.studies.vectors import Layer, WordVectors, by_layer, limited, open_vectors, sample_words

_MAX_RSA_WORDS, _RSA_PERMUTATIONS = 3000, 500


def probe(norms: str | Path, out: str | Path, **options: Any) -> pd.DataFrame:
    """Held-out Spearman and R² for each dimension and layer. Give `model` or `vectors`."""
    settings = validated(ProbeSettings, {"norms": norms, **options}, "the options")
    with studying("probe", out, settings) as study:
        everyone = study.load("norms", settings.norms).ratings.dropna(how="all")
        rated, unrated = (
            limited(everyone.index.tolist(), settings.max_words, settings.seed),
            _unrated(study, settings, everyone),
        )
        vectors = open_vectors(study, settings, rated + unrated)
        ratings = _probeable(everyone.loc[pd.Index(rated).intersection(pd.Index(vectors.words), sort=False)])
        check_probe_size(len(ratings), vectors.n_units)
        trained = _probe_layers(study, vectors, ratings, settings.permutations, "Probing")
        untrained = (
            _probe_layers(study, vectors.untrained, ratings, 0, "Probing the untrained model")
            if vectors.untrained
            else {}
        )
        table = _table(ratings, trained, untrained)
        best = max(trained, key=lambda layer: np.nan_to_num(trained[layer]["spearman"][:, 0]).mean())
        held_out = pd.DataFrame(trained[best]["predicted"], ratings.index, ratings.columns)
        study.facts["best_layer"] = best
        long = {name: pd.DataFrame({"rating": ratings[name], "predicted": held_out[name]}).dropna() for name in ratings}
        alignment, rdms = _compare_spaces(
            study, vectors, ratings, held_out, best, min(settings.permutations, _RSA_PERMUTATIONS)
        )
        tables = {
            "probe": table,
            "held_out": pd.concat(long, names=["dimension", "word"]).reset_index(),
            "rsa": alignment,
        }
        study.publish(tables | {"predicted": _predicted(vectors, best, ratings, unrated)}, rdms=rdms)
    return table


def _unrated(study: Study, settings: ProbeSettings, ratings: pd.DataFrame) -> list[str]:
    if not settings.predict:
        return []
    asked = list(cues_of(settings.predict, study.language))
    words = [word for word in asked if word not in ratings.index]
    study.facts["predict_hash"] = digest(words)
    if len(words) < len(asked):
        tell(f"{len(asked) - len(words):,} of the {len(asked):,} words to predict have ratings, and are not predicted.")
    return words


def _probeable(ratings: pd.DataFrame) -> pd.DataFrame:
    is_enough = (ratings.count() >= MIN_WORDS) & (ratings.nunique() > 1)
    if not is_enough.any():
        raise GroundlabError(f"No dimension varies over {MIN_WORDS} words that have vectors. Give more words.")
    if not is_enough.all():
        tell(
            f"These vary over fewer than {MIN_WORDS} words, and are not probed: {some_of(ratings.columns[~is_enough])}."
        )
    return ratings.loc[:, is_enough]


def _probe_layers(
    study: Study, vectors: WordVectors, ratings: pd.DataFrame, permutations: int, label: str
) -> dict[Layer, Arrays]:
    rows, seed = vectors.rows(ratings.index), study.settings.seed
    key = (digest(ratings.index.tolist()), array_digest(ratings.to_numpy()), permutations, seed)
    return dict(
        by_layer(study, vectors, label, key, lambda own: probe_layer(own[rows], ratings, permutations, seed), "arrays")
    )


def _table(ratings: pd.DataFrame, trained: dict[Layer, Arrays], untrained: dict[Layer, Arrays]) -> pd.DataFrame:
    rows = []
    for column, (dimension, n) in enumerate(ratings.count().items()):
        for layer, found in trained.items():
            rho = found["spearman"][column]
            row = (
                {"dimension": dimension, "layer": layer}
                | estimate("spearman", rho)
                | estimate("r2", found["r2"][column])
            )
            row |= {"p": found["p"][column] if np.isfinite(rho[0]) else np.nan, "p_fdr": np.nan, "n": n}
            if EMBEDDINGS in trained:
                row |= estimate("over_embeddings", rho - trained[EMBEDDINGS]["spearman"][column])
            if untrained:
                row |= {f"untrained_{name}": untrained[layer][name][column, 0] for name in ("spearman", "r2")}
                row |= estimate("over_untrained", rho - untrained[layer]["spearman"][column])
            rows.append(row)
    table = pd.DataFrame(rows).astype({"layer": "Int64"})
    return table.assign(p_fdr=false_discovery(table["p"].to_numpy()))


def _compare_spaces(
    study: Study, vectors: WordVectors, ratings: pd.DataFrame, held_out: pd.DataFrame, layer: Layer, permutations: int
) -> tuple[pd.DataFrame | None, Any]:
    """RSA between people's space and the predicted one, with each dimension standardised."""
    seed = study.settings.seed
    if len(words := sample_words(ratings.dropna().index.tolist(), _MAX_RSA_WORDS, seed)) < MIN_WORDS:
        tell(f"Fewer than {MIN_WORDS} words have every rating, so the two spaces are not compared.")
        return None, None
    spaces = [standardised(table.loc[words].to_numpy()) for table in (ratings, held_out)]
    people, predicted = map(euclidean_rdm, spaces)

    def compare() -> dict[str, Any]:
        row, whole = Reference(people, seed).align(predicted, permutations)[0], ratings.dropna()
        p = space_p(vectors.read(layer)[vectors.rows(whole.index)], whole, permutations, seed)
        return row | {"p": p, "p_as_published": row["p"]}

    key = (vectors.key, layer, digest(ratings.to_csv()), permutations, seed)
    row = study.run.cache.json("spaces", key, compare)
    return pd.DataFrame([{"layer": layer} | row]), (words, {"people": people, "predicted": predicted})


def _predicted(vectors: WordVectors, layer: Layer, ratings: pd.DataFrame, unrated: list[str]) -> pd.DataFrame | None:
    if not (words := pd.Index(unrated).intersection(pd.Index(vectors.words), sort=False).tolist()):
        return None
    own = vectors.read(layer)
    table = predict(own[vectors.rows(ratings.index)], ratings, own[vectors.rows(words)]).add_prefix("predicted_")
    return pd.concat([pd.DataFrame({"word": words, "source": "predicted"}), table], axis=1)
