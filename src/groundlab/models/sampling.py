"""Turn logits and uniform random numbers into tokens, by a model's own generation settings."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from groundlab.errors import GroundlabError

_BLOCK = 64


@dataclass(frozen=True)
class Sampler:
    """The settings mean what they do in transformers, and have its defaults. Temperature 0 is greedy."""

    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        if not (self.temperature >= 0 and self.top_k >= 0 and 0 < self.top_p <= 1):
            raise GroundlabError("Sampling needs temperature and top_k of 0 or more, and top_p above 0 and at most 1.")

    @classmethod
    def from_model(cls, generation_config: Any, **overrides: float | None) -> "Sampler":
        own = {name: getattr(generation_config, name, None) for name in cls.__dataclass_fields__}
        settings: dict[str, Any] = {k: v for k, v in [*own.items(), *overrides.items()] if v is not None}
        return cls(**settings)

    def penalise(self, logits: Float[Tensor, "row vocab"], seen: Int[Tensor, "row token"]) -> Tensor:
        logits = logits.float()
        old = logits.gather(1, seen)
        return logits.scatter_(
            1, seen, torch.where(old < 0, old * self.repetition_penalty, old / self.repetition_penalty)
        )

    def sample(self, logits: Float[Tensor, "row vocab"], uniform: Float[Tensor, " row"]) -> Int[Tensor, " row"]:
        """Invert the cumulative distribution, so that a row's token depends on its own random number alone."""
        if self.temperature == 0:
            return top_k(logits, 1)[1][:, 0]
        values, tokens = top_k(logits, min(self.top_k or logits.shape[1], logits.shape[1]))
        probabilities = (values.float() / self.temperature).softmax(-1)
        kept = probabilities >= self.min_p * probabilities[:, :1]
        if self.top_p < 1:
            kept &= probabilities.cumsum(-1) - probabilities < self.top_p
        cumulative = (probabilities * kept).cumsum(-1)
        choice = (cumulative < uniform[:, None] * cumulative[:, -1:]).sum(-1, keepdim=True)
        return tokens.gather(1, choice)[:, 0]


def top_k(logits: Float[Tensor, "row vocab"], k: int) -> tuple[Tensor, Tensor]:
    """`torch.topk`, several times faster: the k best tokens lie in the k blocks with the highest maxima."""
    n_rows, vocab = logits.shape
    if vocab % _BLOCK or k * _BLOCK * 4 > vocab:
        values, tokens = logits.topk(k)
        return values, tokens
    blocks = logits.view(n_rows, -1, _BLOCK)
    best = blocks.amax(-1).topk(k, sorted=False).indices.sort().values
    values, places = blocks[torch.arange(n_rows, device=logits.device)[:, None], best].flatten(1).topk(k)
    return values, best.gather(1, places // _BLOCK) * _BLOCK + places % _BLOCK
