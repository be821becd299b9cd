"""Read residuals out of one packed pass that stops at the deepest layer wanted."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from groundlab.models.attention import plan_prompts
from groundlab.models.backbone import Backbone, Hook
from groundlab.models.packing import Indices, Pack

_LOGIT_ROWS = 128


class _DeepestLayerRead(Exception):
    pass


def token_budget(device: torch.device) -> int:
    """Tokens in one pass: enough to fill a GPU, or few enough to stay in a CPU's cache."""
    return 2048 if device.type == "cpu" else 16384


def is_outlier(resid: Float[Tensor, "token d_model"]) -> Tensor:
    """Models park attention on a few tokens, mostly the first, whose huge residuals would swamp any statistic."""
    norms = resid.norm(dim=-1)
    return norms > 10 * norms.median()


def run_pack(backbone: Backbone, pack: Pack, hooks: dict[int, Hook], memory: Callable | None = None) -> Tensor:
    tokens, positions = torch.from_numpy(np.stack([pack.tokens, pack.positions])).to(backbone.device)
    return backbone.forward(tokens, positions, plan_prompts(pack, backbone.device, memory), hooks)


def read_slots(
    backbone: Backbone, pack: Pack, slots: Indices, layers: Sequence[int]
) -> Float[Tensor, "layer slot d_model"]:
    """Float32 copies on the CPU. Only these slots leave the hooks, so nothing keeps a batch alive."""
    index = torch.from_numpy(slots).to(backbone.device)
    read: dict[int, Tensor] = {}

    def keep(layer: int, resid: Tensor) -> None:
        read[layer] = resid[0, index.to(resid.device)].to(backbone.device)
        if len(read) == len(layers):
            raise _DeepestLayerRead

    def only_read_slots(_mlp: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0][:, index.to(inputs[0].device)]

    def back_in_place(_mlp: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        return output.new_zeros(1, len(pack.tokens), output.shape[-1]).index_copy_(1, index.to(output.device), output)

    mlp = backbone.blocks[max(layers)].mlp  # nothing will read the other tokens' output of the deepest block
    with (
        backbone.lock,
        mlp.register_forward_pre_hook(only_read_slots),
        mlp.register_forward_hook(back_in_place),
        suppress(_DeepestLayerRead),
    ):
        run_pack(backbone, pack, {layer: partial(keep, layer) for layer in layers})
    return torch.stack([read[layer] for layer in layers]).cpu().float()


@torch.no_grad()
def token_losses(backbone: Backbone, pack: Pack, slots: Indices) -> Float[np.ndarray, " slot"]:
    """The cross-entropy of these slots' tokens, each given those before it. No other slot's logits are computed."""
    parents, parent_of = np.unique(pack.paths[pack.owners[slots], pack.positions[slots] - 1], return_inverse=True)
    hidden, losses = run_pack(backbone, pack, {})[0], np.empty(len(slots))
    for start in range(0, len(parents), _LOGIT_ROWS):
        log_p = backbone.head(hidden[parents[start : start + _LOGIT_ROWS]]).log_softmax(-1, dtype=torch.float32)
        own = parent_of // _LOGIT_ROWS == start // _LOGIT_ROWS
        losses[own] = -log_p[parent_of[own] - start, pack.tokens[slots[own]]].cpu().numpy()
    return losses
