"""Each layer's word vectors, from a model, a run's SAE features or a file. One layer is in memory at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from groundlab.config.reading import split_source
from groundlab.config.studies import VectorSettings
from groundlab.errors import GroundlabError, some_of
from groundlab.models.checkpoint import EMBEDDINGS, ENCODER_TYPES, MODEL_TYPES, check_layer, inspect_checkpoint
from groundlab.norms.joins import match_words
from groundlab.norms.reader import unnumbered
from groundlab.norms.vectors import read_vectors
from groundlab.notices import tell
from groundlab.progress import progress_bar
from groundlab.stats.selection import sample_rows
from groundlab.store.activations import find_prompt_files, load_activations, read_prompt_files
from groundlab.store.keys import array_digest, digest
from groundlab.store.run import Run
from groundlab.studies.folder import Study

TEMPLATES = {"en": "The word is {word}", "de": "Das Wort ist {word}", "zh": "这个词是\uff1a{word}"}
_CHUNK_BYTES = 2**27

Layer = int | None  # a file's vectors have none


class WordVectors(NamedTuple):
    words: list[str]  # those that have a vector, in the order asked for
    layers: list[Layer]
    n_units: int
    read: Callable[[Layer], np.ndarray]
    key: str  # of all that shapes them
    untrained: "WordVectors | None" = None

    def rows(self, words: Sequence[str] | pd.Index) -> np.ndarray:
        return pd.Index(self.words).get_indexer(pd.Index(words))


def open_vectors(study: Study, settings: VectorSettings, words: Sequence[str], one_layer: bool = False) -> WordVectors:
    """A model runs only when a layer is first read. With `one_layer`, the default is its middle layer."""
    if settings.model:
        return _of_model(study, settings, words, one_layer)
    path = Path(split_source(str(settings.vectors))[0])
    if path.is_dir():
        return _of_features(study, settings, path, words, one_layer)
    if settings.layers:
        raise GroundlabError(f"The vectors in {path} have no layers. Leave out --layers.")
    table = read_vectors(str(settings.vectors), words, study.language)
    matched = match_words(words, table.index, str(path))
    vectors = table.loc[list(matched.values())].to_numpy()
    study.facts["vectors"] = {"name": str(path), "kind": "file", "hash": (key := array_digest(vectors))}
    return WordVectors(list(matched), [None], vectors.shape[1], lambda _layer: vectors, key)


def _of_features(
    study: Study, settings: VectorSettings, folder: Path, words: Sequence[str], one_layer: bool
) -> WordVectors:
    """The mean activation over a run's prompts, of the features that fire on any of these words."""
    if not (folder / "manifest.json").exists():
        stored = read_prompt_files(find_prompt_files(folder))
    elif Run(folder).has("activations.safetensors"):
        stored = load_activations(folder / "activations.safetensors")
    else:
        raise GroundlabError(f"{folder} holds no SAE activations. Give a finished `groundlab run` or `rank`.")
    if lacking := set(settings.layers or []) - set(stored.layers):
        raise GroundlabError(f"{folder} has no layer {some_of(lacking)}. Choose among {some_of(stored.layers, 50)}.")
    layers = settings.layers or list(stored.layers)
    matched = match_words(words, stored.words, str(folder))
    rows, means = pd.Index(stored.words).get_indexer(pd.Index(matched.values())), {}
    for layer in [layers[len(layers) // 2]] if one_layer else layers:
        mean = stored.means(layer)[rows]
        means[layer] = mean[:, np.unique(mean.indices)]
    key = digest(
        [[array_digest(part) for part in (own.data, own.indices, own.indptr)] for own in means.values()], layers
    )
    study.facts["vectors"] = {"name": str(folder), "kind": "features", "hash": key}
    n_units = max(own.shape[1] for own in means.values())
    return WordVectors(list(matched), list(means), n_units, lambda layer: means[layer or 0].toarray(), key)


def _of_model(study: Study, settings: VectorSettings, words: Sequence[str], one_layer: bool) -> WordVectors:
    checkpoint = inspect_checkpoint(str(settings.model), (*MODEL_TYPES, *ENCODER_TYPES))
    for layer in settings.layers or []:
        check_layer(layer, checkpoint.n_layers, checkpoint.name)
    layers = [EMBEDDINGS, *(settings.layers or range(checkpoint.n_layers))]
    layers = [layers[(len(layers) + 1) // 2]] if one_layer else layers
    from groundlab.models import words as reading
    from groundlab.models.hardware import choose_device, choose_dtype

    choose_device(settings.device)
    template = settings.template or TEMPLATES.get(study.language, "{word}")
    identity = {
        "name": checkpoint.name,
        "revision": checkpoint.revision,
        "dtype": choose_dtype(settings.dtype, settings.device),
    }
    study.facts |= {"model": identity, "vectors": {"name": checkpoint.name, "kind": "model", "template": template}}
    texts = sorted({unnumbered(word) for word in words})
    places = reading.place_words(reading.load_tokenizer(checkpoint), texts, template, settings.pooling)
    placed = dict(zip(texts, places, strict=True))
    texts = [text for text in texts if placed[text].is_known]
    matched = match_words(words, texts, f"the vocabulary of {Path(checkpoint.name).name}")
    rows = pd.Index(texts).get_indexer(pd.Index(matched.values()))
    size = max(1, _CHUNK_BYTES // (4 * len(layers) * checkpoint.d_model))
    chunks = [texts[start : start + size] for start in range(0, len(texts), size)]

    def vectors(untrained_seed: int | None) -> WordVectors:
        key, store = digest(identity, template, settings.pooling, layers, untrained_seed), study.run.cache

        @cache
        def record() -> None:
            if todo := [chunk for chunk in chunks if not store.has_arrays("words", (key, chunk))]:
                study.run.claim(study.command)
                label = f"Recording {'the words' if untrained_seed is None else 'the untrained model'}"
                with progress_bar(label, sum(map(len, todo))) as advance:
                    model = reading.load_for_words(checkpoint, identity["dtype"], settings.device, untrained_seed)
                    for chunk in todo:
                        found = reading.word_vectors(model, [placed[text] for text in chunk], layers)
                        store.put_arrays("words", (key, chunk), dict(zip(map(str, layers), found, strict=True)))
                        advance(len(chunk))

        def read(layer: Layer) -> np.ndarray:
            record()
            return np.concatenate(
                [store.get_arrays("words", (key, chunk), [str(layer)])[str(layer)] for chunk in chunks]
            )[rows]

        return WordVectors(list(matched), list(layers), checkpoint.d_model, read, digest(key, list(matched)))

    return vectors(None)._replace(untrained=vectors(settings.seed) if getattr(settings, "untrained", False) else None)


def by_layer(
    study: Study, vectors: WordVectors, label: str, key: object, analyse: Callable[[np.ndarray], Any], stored_as: str
) -> Iterator[tuple[Layer, Any]]:
    """An analysis of each layer, kept in the cache as "json" or "arrays"."""
    store = study.run.cache
    has, kept = (store.has_json, store.json) if stored_as == "json" else (store.has_arrays, store.arrays)
    keys = {layer: (vectors.key, layer, key) for layer in vectors.layers}

    def analysed(layer: Layer) -> Any:
        return kept("layers", keys[layer], lambda: analyse(vectors.read(layer)))

    if todo := [layer for layer in keys if not has("layers", keys[layer])]:
        vectors.read(todo[0])  # any recording shows its own bar first
    study.run.claim(study.command)
    with progress_bar(label if todo else None, len(keys)) as advance:
        for layer in keys:
            yield layer, analysed(layer)
            advance(1)


def sample_words(words: Sequence[str], max_words: int | None, seed: int) -> list[str]:
    if max_words is None or len(words) <= max_words:
        return list(words)
    return [words[row] for row in sample_rows(len(words), max_words, seed)]


def limited(words: Sequence[str], max_words: int | None, seed: int) -> list[str]:
    if max_words is not None and len(words) > max_words:
        tell(f"A random {max_words:,} of {len(words):,} words are used.")
    return sample_words(words, max_words, seed)
