"""Look up a run's features and words."""

import re
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from groundlab.errors import GroundlabError, some_of
from groundlab.features.evidence import against_chance
from groundlab.features.meaning import neuronpedia_url
from groundlab.features.ranking import correlations, distinct_features, feature_columns, rankable, rated_alike
from groundlab.norms.joins import joined
from groundlab.norms.registry import load_table
from groundlab.results.notes import Note, read_descriptions, read_notes, write_note
from groundlab.stats.correlation import centre_and_scale, null_maxima, unit_columns
from groundlab.store.activations import Activations, load_activations
from groundlab.store.run import Run

_N_SHUFFLES, _MAX_OWN_DIMENSIONS = 200, 100


class Results:
    """What a run published. Each part is read when it is first needed, and no method needs the model."""

    def __init__(self, folder: str | Path) -> None:
        self.run = Run(folder)
        if not self.run.manifest:
            raise GroundlabError(f"{folder} holds no run. Give a folder made by `groundlab run`, `rank` or `behavior`.")
        self.own_norms: str | None = None  # set by `with_norms`
        self._means: dict[int, csc_array] = {}

    @property
    def has_features(self) -> bool:
        return self.run.manifest["command"] in ("run", "rank")

    @cached_property
    def activations(self) -> Activations:
        if not self.has_features:
            raise GroundlabError(f"A run of `groundlab {self.run.manifest['command']}` has no features. Open another.")
        if not all(map(self.run.has, ("activations.safetensors", "candidates.csv", "ratings.csv"))):
            raise GroundlabError(f"{self.run.folder} is unfinished, or lacks files. Run its command again.")
        return load_activations(self.run.folder / "activations.safetensors")

    @cached_property
    def ratings(self) -> pd.DataFrame:
        """People's, by word and dimension."""
        words, long = self.activations.words, self.run.read_table("ratings.csv")
        self._check_against_evidence("ratings.csv", "n", long["dimension"].value_counts())
        return long.pivot(index="word", columns="dimension", values="rating").reindex(words)[long["dimension"].unique()]

    @cached_property
    def candidates(self) -> pd.DataFrame:
        _ = self.activations  # which says so if the run has none
        return self.run.read_table("candidates.csv")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each candidate's r on each dimension, by layer and feature. To compute is far quicker than to read them."""
        features = distinct_features(self.candidates)
        parts = (correlations(self.activations, self.ratings, own) for _, own in features.groupby("layer"))
        table = np.vstack([np.column_stack([r.mean(axis=1) for r in part.values()]) for part in parts])
        if self.own_norms is None:
            best = pd.Series(table.max(axis=0), self.ratings.columns)
            self._check_against_evidence("candidates.csv or ratings.csv", "r", best)
        return pd.DataFrame(table, pd.MultiIndex.from_frame(features), self.ratings.columns, copy=False)

    def _check_against_evidence(self, source: str, column: str, found: pd.Series) -> None:
        """A table that was cut short in copying still reads, and would give other numbers."""
        if self.run.has("evidence.csv"):
            published = self.run.read_table("evidence.csv").set_index("dimension").dropna(subset="r")[column]
            if not np.allclose(found.reindex(published.index), published, rtol=0, atol=1e-4):  # the files are rounded
                raise GroundlabError(
                    f"{source} in {self.run.folder} is damaged, for evidence.csv disagrees. Run its command again."
                )

    @cached_property
    def best_by_layer(self) -> pd.DataFrame:
        """dimension, layer, feature and r of the best candidate in each layer."""
        rows = [
            (dimension, layer, own.index[best][1], own.iloc[best, column])
            for layer, own in self.scores.groupby(level="layer")
            for column, (dimension, best) in enumerate(zip(own.columns, own.to_numpy().argmax(axis=0), strict=True))
        ]
        return pd.DataFrame(rows, columns=["dimension", "layer", "feature", "r"])

    @cached_property
    def winners(self) -> pd.DataFrame:
        """The same over all layers, by dimension."""
        best = self.best_by_layer.sort_values("r", ascending=False, kind="stable").drop_duplicates("dimension")
        return best.set_index("dimension").loc[self.ratings.columns]

    @cached_property
    def evidence(self) -> pd.DataFrame:
        """That of evidence.csv. For other norms, it is only each winner against the same search on 200 shuffles."""
        if self.own_norms is None:
            return self.run.read_table("evidence.csv")
        features, rows = distinct_features(self.candidates), {}
        for rated in rated_alike(self.activations, self.ratings):
            nulls = np.full((len(rated.dimensions), _N_SHUFFLES), -np.inf)
            for _, own in features.groupby("layer"):  # one seed, so every layer sees the same shuffles
                first, *others = feature_columns(self.activations, own, rated.rows)
                columns = sum(others, first) / self.activations.n_prompts
                np.maximum(nulls, null_maxima(columns, rated.ratings, _N_SHUFFLES, 0), out=nulls)
            for name, null in zip(rated.dimensions, nulls, strict=True):
                rows[name] = {"n": len(rated.rows)} | against_chance(self.winners["r"][name], null)
        return self.winners.join(pd.DataFrame.from_dict(rows, orient="index")).rename_axis("dimension").reset_index()

    def with_norms(self, norms: str | Path) -> "Results":
        """The same features against other norms, on the words that were recorded. Nothing is written."""
        table = load_table(norms, self.run.manifest.get("language", "en"))
        if len(table.dimensions) > _MAX_OWN_DIMENSIONS:
            raise GroundlabError(f"Up to {_MAX_OWN_DIMENSIONS} dimensions are ranked. Choose some as `columns`.")
        ratings = rankable(joined(self.ratings.index, table.ratings, table.name))
        other = copy(self)
        for name in ("scores", "best_by_layer", "winners", "evidence", "_read_off_winners"):
            vars(other).pop(name, None)
        other.ratings, other.own_norms = ratings, Path(table.name).name
        return other

    def features(
        self,
        dimension: str,
        *,
        layer: int | None = None,
        category: str | None = None,
        word: str | None = None,
        search: str = "",
        starred: bool = False,
    ) -> pd.DataFrame:
        """layer, feature and r of the candidates that match; with a `word`, of those that fire for it, and how much.

        `search` is an index, LAYER/INDEX, or some text of a label or a note. It and `starred` also find features that
        have a note or a star and are no candidates.
        """
        if dimension not in self.scores:
            raise GroundlabError(f"There is no dimension {dimension!r}. Use one of {some_of(self.scores, 20)}.")
        table = self.scores[dimension].rename("r").reset_index()
        if (starred or search) and (noted := [place for place in self.notes() if place not in self.scores.index]):
            rows = [(*place, self.correlations(*place)[dimension]) for place in noted]
            table = pd.concat([table, pd.DataFrame(rows, columns=table.columns)], ignore_index=True)
        keys, is_kept = _keys(table), np.ones(len(table), dtype=bool)
        if layer is not None:
            is_kept &= table["layer"].to_numpy() == layer
        if category:
            is_kept &= np.isin(keys, _keys(self.candidates[self.candidates["category"] == category]))
        if starred:
            is_kept &= np.isin(keys, [_key(*place) for place, note in self.notes().items() if note.starred])
        if place := re.fullmatch(r"(?:(\d{1,3}) ?/ ?)?(\d{1,8})", search := search.strip()):
            is_kept &= keys == _key(int(place[1]), int(place[2])) if place[1] else table["feature"] == int(place[2])
        elif search:
            is_kept &= np.isin(
                keys, [_key(*own) for own, text in self.labels().items() if search.lower() in text.lower()]
            )
        table = table[is_kept]
        return table.merge(self.firing_for(word)[["layer", "feature", "activation"]]) if word else table

    def categories(self, features: pd.DataFrame) -> dict[tuple[int, int], list[str]]:
        """For those of some features that are candidates, the cloze categories in which they passed."""
        own = self.candidates[np.isin(_keys(self.candidates), _keys(features))]
        found: dict[tuple[int, int], list[str]] = {}
        for layer, index, category in own[["layer", "feature", "category"]].itertuples(index=False):
            found.setdefault((layer, index), []).extend([category] * pd.notna(category))
        return found

    def labels(self) -> dict[tuple[int, int], str]:
        """For each feature that has any: its model-written label, its top nouns and the user's note."""
        texts = {place: [note.text] for place, note in self.notes().items()}
        for place, about in read_descriptions(self.run).items():
            nouns = ", ".join(row["noun"] for row in about["top_nouns"][:3])
            texts.setdefault(place, []).extend([(about["label"] or {}).get("text", ""), nouns])
        return {place: " · ".join(filter(None, own)) for place, own in texts.items()}

    def notes(self) -> dict[tuple[int, int], Note]:
        return read_notes(self.run)

    def keep_note(self, layer: int, index: int, text: str | None = None, starred: bool | None = None) -> None:
        """Save a note or a star in the run's notes.json, which no rerun removes. What is not given stays."""
        self.on_words(layer, index)
        write_note(self.run, layer, index, text, starred)

    def description(self, layer: int, index: int) -> dict[str, Any] | None:
        """As `Lab.describe` gave it, if it has been asked."""
        return read_descriptions(self.run).get((layer, index))

    def neuronpedia(self, layer: int, index: int) -> str | None:
        sae = (self.run.manifest.get("saes") or {}).get(str(layer))
        return neuronpedia_url(sae["name"], index) if sae else None

    def on_words(self, layer: int, index: int) -> pd.Series:
        """A feature's activation on each word, as the mean over prompts."""
        if not 0 <= index < (means := self.means(layer)).shape[1]:
            raise GroundlabError(f"Layer {layer} has no feature {index}. Choose 0 to {means.shape[1] - 1}.")
        return pd.Series(means[:, [index]].toarray()[:, 0], self.ratings.index, name="activation")

    def top_words(self, layer: int, index: int, n: int) -> list[str]:
        means = self.means(layer)
        own = slice(*means.indptr[index : index + 2])
        return [
            self.activations.words[row] for row in means.indices[own][np.argsort(-means.data[own], kind="stable")[:n]]
        ]

    def correlations(self, layer: int, index: int) -> pd.Series:
        """Any feature's r on each dimension, candidate or not."""
        self.on_words(layer, index)
        found = correlations(self.activations, self.ratings, pd.DataFrame({"layer": [layer], "feature": [index]}))
        return pd.Series({dimension: r.mean() for dimension, r in found.items()}, name="r").rename_axis("dimension")

    def fit(self, layer: int, index: int, dimension: str) -> pd.DataFrame:
        """Each rated word's activation and rating, and the rating that a line through the other words gives it."""
        table = pd.DataFrame({"activation": self.on_words(layer, index), "rating": self.ratings[dimension]}).dropna()
        x, y = (table[name] - table[name].mean() for name in table)
        spread = x @ x or np.inf
        leverage = 1 / len(x) + x**2 / spread
        misfit = (y - x * (x @ y) / spread) / (1 - leverage).where(leverage < 1 - 1e-9)
        return table.assign(predicted=table["rating"] - misfit, misfit=misfit)

    def similar(self, layer: int, index: int, n: int = 10) -> pd.DataFrame:
        """The features, in any layer, whose activations on the words correlate most with this one's."""
        values, rows = self.on_words(layer, index).to_numpy(), []
        for other in self.activations.layers if np.ptp(values) else []:
            r = self._unit_means[other].T @ centre_and_scale(values[:, None])[:, 0]
            best = np.argpartition(-r, min(n, len(r) - 1))[: n + 1]
            rows += [(other, own, r[own]) for own in best if (other, own) != (layer, index) and r[own] > 0]
        return pd.DataFrame(sorted(rows, key=lambda row: -row[2])[:n], columns=["layer", "feature", "r"])

    @cached_property
    def _unit_means(self) -> dict[int, csc_array]:
        return {layer: unit_columns(self.means(layer)) for layer in self.activations.layers}

    def find_word(self, word: str) -> str:
        words = self.ratings.index
        if not len(found := words[words == word.strip()].append(words[words.str.lower() == word.strip().lower()])):
            from difflib import get_close_matches

            close = get_close_matches(word.lower()[:100], words, 5, 0.5) or words[:5]
            raise GroundlabError(f"{word[:40]!r} is not among the {len(words):,} recorded words. Try {some_of(close)}.")
        return found[0]

    def firing_for(self, word: str) -> pd.DataFrame:
        """layer, feature and activation of all that fire for a word; and `z`, against their other words."""
        row, tables = self.activations.words.index(self.find_word(word)), []
        for layer in self.activations.layers:
            means = self.means(layer)
            features = np.searchsorted(means.indptr, np.flatnonzero(means.indices == row), side="right") - 1
            values = means[:, features].toarray()
            z = (values[row] - values.mean(axis=0)) / values.std(axis=0).clip(min=1e-12)
            tables.append(pd.DataFrame({"layer": layer, "feature": features, "activation": values[row], "z": z}))
        return pd.concat(tables, ignore_index=True)

    def profile_of(self, word: str) -> pd.DataFrame:
        """By dimension: people's rating, the one read off the best feature, and any that the model gave when asked."""
        word = self.find_word(word)
        table = self.winners[["layer", "feature"]].assign(people=self.ratings.T[word])
        table["from_feature"] = self._read_off_winners.T[word]
        for task in [] if self.own_norms else self.tasks().values():
            if task.manifest["task"]["kind"] == "rating":
                means = task.read_table("word_means.csv")
                table["asked"] = means[means["word"] == word].groupby("measure")["mean"].first()
        return table

    @cached_property
    def _read_off_winners(self) -> pd.DataFrame:
        fits = {name: self.fit(layer, index, name)["predicted"] for name, layer, index, _ in self.winners.itertuples()}
        return pd.DataFrame(fits).reindex(self.ratings.index)

    def tasks(self) -> dict[str, Run]:
        """The finished behavioural tasks: the run itself, or those behind its grounding profile."""
        if self.run.has("leaderboard.csv"):
            return {self.run.manifest["task"]["kind"]: self.run}
        runs = {name: Run(self.run.folder / "behavior" / name) for name in self.run.manifest.get("behavior") or ()}
        return {name: run for name, run in runs.items() if self.run.has("profile.csv") and run.has("leaderboard.csv")}

    def means(self, layer: int) -> csc_array:
        if layer not in self.activations.layers:
            raise GroundlabError(f"There is no layer {layer}. Choose one of {some_of(self.activations.layers, 50)}.")
        if layer not in self._means:
            self._means[layer] = self.activations.means(layer).tocsc()
        return self._means[layer]


def _key(layer: Any, index: Any) -> Any:
    return layer * 2**32 + index


def _keys(features: pd.DataFrame) -> np.ndarray:
    return _key(features["layer"].to_numpy(), features["feature"].to_numpy())
