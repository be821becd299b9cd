"""Sentence embeddings from a BERT-type encoder."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
import transformers
from jaxtyping import Float

from groundlab.models.checkpoint import model_folder
from groundlab.models.hardware import choose_device
from groundlab.models.loading import quiet_loading

_MAX_TOKENS, _BATCH_TOKENS = 64, 4096


class SentenceEncoder:
    def __init__(self, name: str, device: str = "auto") -> None:
        folder, self.device = model_folder(name), choose_device(device)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        with quiet_loading(name):
            self.model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).to(self.device)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Float[np.ndarray, "text d"]:
        """The mean over tokens, at unit length. Texts of one length go together, so nothing is padded."""
        ids = self.tokenizer(list(texts), truncation=True, max_length=_MAX_TOKENS).input_ids
        embeddings = torch.empty(len(ids), self.model.config.hidden_size)
        by_length = sorted(range(len(ids)), key=lambda row: len(ids[row]))
        for length, rows in groupby(by_length, key=lambda row: len(ids[row])):
            for batch in torch.tensor(list(rows)).split(_BATCH_TOKENS // length):
                tokens = torch.tensor([ids[row] for row in batch.tolist()], device=self.device)
                embeddings[batch] = self.model(tokens).last_hidden_state.mean(1).cpu()
        return torch.nn.functional.normalize(embeddings).numpy()
