"""The results of stages, each under a key made from everything that shaped it."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from groundlab.errors import GroundlabError
from groundlab.store.files import atomically, write_text
from groundlab.store.keys import digest, stable_hash

Arrays = dict[str, np.ndarray]


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with atomically(path) as partial:
        # Not save_file, which makes a file that only its owner can read.
        partial.write_bytes(save({name: np.asarray(array, order="C") for name, array in arrays.items()}))


def load_arrays(path: Path, names: Sequence[str] | None = None) -> Arrays:
    try:
        with safe_open(path, framework="np") as file:
            return {name: file.get_tensor(name) for name in names or file.keys()}
    except SafetensorError as error:
        raise GroundlabError(f"{path} is damaged ({error}). Delete it, and the next run makes it again.") from None


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, stage: str, key: object, suffix: str) -> Path:
        return self.folder / stage / (digest(key) + suffix)

    def has_json(self, stage: str, key: object) -> bool:
        return self._path(stage, key, ".json").exists()

    def get_json(self, stage: str, key: object) -> Any:
        """The stored value, or None."""
        path = self._path(stage, key, ".json")
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except ValueError:
            raise GroundlabError(f"{path} is damaged. Delete it, and the next run makes it again.") from None

    def put_json(self, stage: str, key: object, value: object) -> None:
        write_text(self._path(stage, key, ".json"), json.dumps(value, default=lambda number: number.item()))

    def all_json(self, stage: str) -> list[Any]:
        return [json.loads(path.read_bytes()) for path in sorted((self.folder / stage).glob("[!.]*.json"))]

    def json(self, stage: str, key: object, compute: Callable[[], object]) -> Any:
        if not self.has_json(stage, key):
            self.put_json(stage, key, compute())
        return self.get_json(stage, key)

    def has_arrays(self, stage: str, key: object) -> bool:
        return self._path(stage, key, ".safetensors").exists()

    def get_arrays(self, stage: str, key: object, names: Sequence[str] | None = None) -> Arrays:
        return load_arrays(self._path(stage, key, ".safetensors"), names)

    def put_arrays(self, stage: str, key: object, arrays: Arrays) -> None:
        save_arrays(self._path(stage, key, ".safetensors"), arrays)

    def arrays(self, stage: str, key: object, compute: Callable[[], Arrays]) -> Arrays:
        if not self.has_arrays(stage, key):
            self.put_arrays(stage, key, compute())
        return self.get_arrays(stage, key)


class ResidualCache:
    """One model's residuals, by layer and prompt, so that other SAEs, norms and thresholds need no model."""

    def __init__(self, cache: Cache, model_key: object) -> None:
        self.folder = cache.folder / "residuals" / digest(model_key)

    @staticmethod
    def ids(prompts: Sequence[object]) -> np.ndarray:
        return np.array([stable_hash(prompt) for prompt in prompts], dtype=np.int64)

    def _shards(self, layer: int) -> list[Path]:
        return sorted((self.folder / f"layer_{layer}").glob("*.safetensors"))

    def lacks(self, layer: int, ids: np.ndarray) -> np.ndarray:
        held = [load_arrays(shard, ["ids"])["ids"] for shard in self._shards(layer)]
        return ~np.isin(ids, np.concatenate([ids[:0], *held]))

    def put(self, layer: int, ids: np.ndarray, resid: np.ndarray) -> None:
        save_arrays(
            self.folder / f"layer_{layer}" / f"{digest(ids.tolist())}.safetensors", {"ids": ids, "resid": resid}
        )

    def get(self, layer: int, ids: np.ndarray) -> np.ndarray:
        shards = [load_arrays(s) for s in self._shards(layer) if np.isin(load_arrays(s, ["ids"])["ids"], ids).any()]
        row_of = {id_: row for shard in shards for id_, row in zip(shard["ids"].tolist(), shard["resid"], strict=True)}
        return np.stack([row_of[id_] for id_ in ids.tolist()])
