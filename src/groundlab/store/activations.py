"""Sparse SAE activations on words: in a run folder, and in the files that the Grounding Gap's authors released."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from groundlab.errors import GroundlabError, some_of
from groundlab.paths import read_text
from groundlab.store.cache import Arrays, load_arrays, save_arrays

_MAX_FEATURES = 2**24


@dataclass(frozen=True)
class Activations:
    words: list[str]
    layers: dict[int, csr_array]  # [prompt * word, feature]: every word under the first prompt, then the second...

    @property
    def n_prompts(self) -> int:
        return next(iter(self.layers.values())).shape[0] // len(self.words)

    def by_prompt(self, layer: int) -> list[csr_array]:
        n_words = len(self.words)
        return [self.layers[layer][prompt * n_words : (prompt + 1) * n_words] for prompt in range(self.n_prompts)]

    def means(self, layer: int) -> csr_array:
        """[word, feature], over the prompts."""
        first, *others = self.by_prompt(layer)
        return csr_array(sum(others, first) / self.n_prompts)

    def of_feature(self, layer: int, feature: int) -> np.ndarray:
        """[prompt, word]"""
        return self.layers[layer][:, [feature]].toarray().reshape(self.n_prompts, -1)


def sparse_to_arrays(matrix: csr_array, prefix: str = "") -> Arrays:
    return {prefix + part: np.asarray(getattr(matrix, part)) for part in ("data", "indices", "indptr", "shape")}


def sparse_from_arrays(arrays: Mapping[str, np.ndarray], prefix: str = "") -> csr_array:
    parts = tuple(arrays[prefix + part] for part in ("data", "indices", "indptr"))
    return csr_array(parts, shape=tuple(arrays[prefix + "shape"]))


def save_activations(path: Path, activations: Activations) -> None:
    arrays = {"words": np.frombuffer(json.dumps(activations.words).encode(), dtype=np.uint8)}
    for layer, matrix in activations.layers.items():
        arrays |= sparse_to_arrays(matrix, f"{layer}.")
    save_arrays(path, arrays)


def load_activations(path: Path) -> Activations:
    arrays = load_arrays(path)
    layers = sorted(int(name.removesuffix(".shape")) for name in arrays if name.endswith(".shape"))
    words = json.loads(arrays["words"].tobytes())
    return Activations(words, {layer: sparse_from_arrays(arrays, f"{layer}.") for layer in layers})


def find_prompt_files(folder: Path) -> list[Path]:
    """The prompt*.json files in a folder, or in the one folder under it that has some."""
    found = list(folder.glob("prompt*.json")) or list(folder.rglob("prompt*.json"))
    parents = sorted({path.parent for path in found})
    if not parents:
        raise GroundlabError(
            f"{folder} is neither a run nor a folder with prompt*.json files. Check the path, and unpack any archive."
        )
    if len(parents) > 1:
        raise GroundlabError(f"{folder} holds several sets of activations. Give one of {some_of(parents, 4)}.")
    return sorted(found, key=lambda path: (len(path.name), path.name))


def read_prompt_files(paths: Sequence[Path]) -> Activations:
    """Read one file for each prompt, of the form {word: {layer: {feature: value}}}. An absent feature is 0."""
    prompts = [_read_prompt_file(path) for path in paths]
    words = list(prompts[0])
    layers = sorted(next(iter(prompts[0].values())))
    for path, prompt in zip(paths, prompts, strict=True):
        uneven = {word for word, cells in prompt.items() if sorted(cells) != layers} | (set(words) ^ set(prompt))
        if uneven:
            raise GroundlabError(
                f"{path} differs from {paths[0].name} in its words or layers, at {some_of(sorted(uneven), 4)}. "
                "Every file needs every word at every layer."
            )
    matrices = {}
    for layer in layers:
        features, values = zip(*(prompt[word][layer] for prompt in prompts for word in words), strict=True)
        indices, starts = np.concatenate(features), np.cumsum([0, *map(len, features)])
        shape = (len(features), indices.max(initial=0) + 1)
        matrices[layer] = csr_array((np.concatenate(values), indices, starts), shape=shape)
        matrices[layer].eliminate_zeros()
    return Activations(words, matrices)


def _read_prompt_file(path: Path) -> dict[str, dict[int, tuple[np.ndarray, np.ndarray]]]:
    def read_cell(cell: dict[str, float]) -> tuple[np.ndarray, np.ndarray]:
        features, values = np.fromiter(map(int, cell), np.int64), np.fromiter(cell.values(), np.float64)
        if not (np.isfinite(values).all() and ((features >= 0) & (features < _MAX_FEATURES)).all()):
            raise ValueError("a value is not finite, or a feature is out of range")
        return features, values

    text = read_text(path, max_mb=1000)
    try:
        words = json.loads(text).items()
        prompt = {word: {int(layer): read_cell(cell) for layer, cell in cells.items()} for word, cells in words}
        if not any(prompt.values()):
            raise ValueError("it is empty")
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise GroundlabError(
            f"{path} should hold JSON like {{word: {{layer: {{feature: value}}}}}}: {error}."
        ) from None
    return prompt
