"""Sentence embeddings from a BERT-type encoder."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
import transformers
from jaxtyping import Float

from groundlab.models.checkpoint import model_folder
from groundlab.models.loading import load_encoder
from groundlab.models.packing import of_equal_length

_MAX_TOKENS, _BATCH_TOKENS, _MAX_REMEMBERED = 64, 4096, 100_000


class SentenceEncoder:
    def __init__(self, name: str, device: str = "auto") -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder(name))
        self.model = load_encoder(name, "float32", device)
        self._remembered: dict[str, np.ndarray] = {}

    def embed(self, texts: Sequence[str]) -> Float[np.ndarray, "text d"]:
        """The mean over tokens, at unit length. Answers repeat the same properties, so recent texts are remembered."""
        if len(self._remembered) > _MAX_REMEMBERED:
            self._remembered = {}
        known = self._remembered
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, self._encode(new), strict=True))
        return np.stack([known[text] for text in texts])

    @torch.no_grad()
    def _encode(self, texts: Sequence[str]) -> Float[np.ndarray, "text d"]:
        ids = self.tokenizer(list(texts), truncation=True, max_length=_MAX_TOKENS).input_ids
        embeddings = torch.empty(len(ids), self.model.config.hidden_size)
        for batch, tokens in of_equal_length(ids, _BATCH_TOKENS):
            embeddings[batch] = self.model(tokens.to(self.model.device)).last_hidden_state.mean(1).cpu()
        return torch.nn.functional.normalize(embeddings).numpy()


@lru_cache(maxsize=2)
def open_encoder(name: str, device: str) -> SentenceEncoder:
    """One copy serves both the coder and the measure of relevance."""
    return SentenceEncoder(name, device)
