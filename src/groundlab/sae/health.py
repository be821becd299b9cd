"""How well an SAE fits a model, over every token of some prompts but the first and any outliers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from groundlab.models.model import Model
from groundlab.models.recording import is_outlier
from groundlab.sae.sae import Sae


@dataclass(frozen=True)
class _Replace:
    layer: int
    edit: Callable[[Tensor], Tensor]


def measure_fit(
    model: Model, saes: Mapping[int, Callable[[], Sae]], prompts: Sequence[str]
) -> Iterator[dict[str, float]]:
    """Loss recovered is 1 if the reconstruction serves the model as well as the residual, and 0 if as zeros do."""
    batches: list[Tensor] = []
    model.record_tokens(model.tokenize(prompts), saes, batches.append)
    clean = model.loss(prompts)
    for (layer, load), resid in zip(saes.items(), torch.cat(batches, dim=1), strict=True):
        sae, resid = load(), resid[~is_outlier(resid)]
        encoded = sae.encode_sparse(resid)
        with model.steer(_Replace(layer, sae.reconstruct)):
            spliced = model.loss(prompts)
        with model.steer(_Replace(layer, torch.zeros_like)):
            ablated = model.loss(prompts)
        recovered = (ablated - spliced) / (ablated - clean) if ablated > clean else np.nan
        fit = {"l0": encoded.l0, "explained_variance": encoded.explained_variance, "loss_recovered": recovered}
        yield {"layer": layer, **fit, "loss": clean, "spliced_loss": spliced, "n_tokens": len(resid)}
