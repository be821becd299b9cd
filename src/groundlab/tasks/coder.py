"""Code generated properties into the four categories of Harpaintner et al., locally and with no key."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from groundlab.config import CoderConfig
from groundlab.errors import GroundlabError
from groundlab.store.cache import load_arrays
from groundlab.store.keys import file_sha256, stable_hash

if TYPE_CHECKING:
    from groundlab.tasks.embedding import SentenceEncoder

DESCRIPTIONS = {
    "sensorimotor": "something that can be seen, heard, touched, smelled or tasted, or an action of the body",
    "internal": "a feeling, a mood, a motive or another inner state, or an evaluation",
    "social": "people living or acting together, or a social role or relationship",
    "verbal": "a mere association or another abstract concept",
}
CATEGORIES = tuple(DESCRIPTIONS)
HEADS_FILE = Path(__file__).with_name("coder_heads.safetensors")
N_FOLDS = 10
PROBE_TEXT = "the smell of rain on a warm road"


class Coder(Protocol):
    @property
    def key(self) -> str:
        """Changes whenever the codes could."""
        ...

    @property
    def categories(self) -> Sequence[str]: ...

    def check(self) -> None:
        """Raise now if coding would fail later."""
        ...

    def code(self, pairs: Sequence[tuple[str, str]]) -> Sequence[str | None]:
        """One of the categories for each (cue word, property), or None where that failed."""
        ...


def fold_of(word: str) -> int:
    return stable_hash(word.lower()) % N_FOLDS


class LocalCoder:
    """Sentence embeddings of the property, and a linear head that never saw the labels of this cue word.

    The cue only picks the head. As an input, it would let the coder guess people's profile from the cue alone.
    """

    categories = CATEGORIES

    def __init__(self, encoder: str = CoderConfig().encoder, device: str = "auto") -> None:
        self._encoder_name, self._device = encoder, device
        self._heads = load_arrays(HEADS_FILE)
        self.key = f"local-{file_sha256(HEADS_FILE)[:16]}"

    @cached_property
    def _encoder(self) -> "SentenceEncoder":
        from groundlab.tasks.embedding import SentenceEncoder

        encoder = SentenceEncoder(self._encoder_name, self._device)
        probe, expected = encoder.embed([PROBE_TEXT])[0], self._heads["probe"]
        if probe.shape != expected.shape or probe @ expected < 0.999:
            raise GroundlabError(
                f"{self._encoder_name} is not the encoder that the coder was trained on. "
                f"Set `coder.encoder` to {CoderConfig().encoder} or to a folder that holds it."
            )
        return encoder

    def check(self) -> None:
        _ = self._encoder

    def code(self, pairs: Sequence[tuple[str, str]]) -> list[str]:
        if not pairs:
            return []
        row_of = {text: row for row, text in enumerate(dict.fromkeys(text for _, text in pairs))}
        fold = {word: fold_of(word) for word in {word for word, _ in pairs}}
        scores = self._encoder.embed(list(row_of)) @ self._heads["weights"] + self._heads["biases"][:, None]
        best = scores.argmax(-1)  # [fold, text]
        return [CATEGORIES[best[fold[word], row_of[text]]] for word, text in pairs]
