"""Attention for packed tokens, plugged into transformers so that the model's own forward pass does the rest.

Queries are cut into groups. Each group gathers the few keys that any of its queries may see, and a mask does the
remainder, so the work grows with the length of a prompt and not with the length of the packed row.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from groundlab.models.packing import Pack

PACKED_ATTENTION = "groundlab_packed"
MIN_GROUP_SIZE = 32

# Given a layer and this pass's keys and values [batch, token, head, d], returns those that `Plan.keys` indexes.
Memory = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass
class Plan:
    """Which tokens attend to which, in one forward pass."""

    queries: Int[Tensor, "group query"]  # the token in each seat; a spare seat repeats any token
    seats: Int[Tensor, " token"]  # the inverse: each token's place in the flattened `queries`
    keys: Int[Tensor, "group key"]
    visible: Bool[Tensor, "group query key"]
    query_positions: Int[Tensor, "group query"]
    key_positions: Int[Tensor, "group key"]
    memory: Memory | None = None
    _prepared: dict[tuple, tuple[Tensor, ...]] = field(default_factory=dict)

    def prepare(self, query: Tensor, n_kv_heads: int, window: int | None) -> tuple[Tensor, ...]:
        """Gather indices and an additive mask on the query's device, built once for all the layers that are alike."""
        batch, n_heads = query.shape[:2]
        kind = (batch, window, query.device)
        if kind not in self._prepared:
            visible = self.visible
            if window is not None:
                visible = visible & (self.query_positions[:, :, None] - self.key_positions[:, None, :] < window)
            mask = torch.where(visible, 0.0, torch.finfo(query.dtype).min).to(query.dtype)
            mask = mask.repeat_interleave(n_heads // n_kv_heads, dim=1).repeat(batch, 1, 1)[:, None]
            heads = torch.arange(n_kv_heads, device=mask.device)
            size = self.queries.shape[1]
            into_groups = self.queries[:, None, :] * n_kv_heads + heads[:, None]
            out_of_groups = (self.seats[:, None] // size * n_kv_heads + heads) * size + self.seats[:, None] % size
            tensors = (into_groups.flatten(), out_of_groups.flatten(), self.keys.flatten(), mask)
            self._prepared[kind] = tuple(tensor.to(query.device) for tensor in tensors)
        return self._prepared[kind]


def plan_prompts(pack: Pack, device: torch.device, memory: Memory | None = None) -> Plan:
    """Each token sees its ancestors in the pack's tree.

    In depth-first order, those are ancestors of its group's first token, or else members of the group.
    """
    n_tokens, longest = len(pack.tokens), pack.paths.shape[1]
    size = min(n_tokens, max(MIN_GROUP_SIZE, longest // 4))
    starts = np.arange(0, n_tokens, size)
    queries = np.minimum(starts[:, None] + np.arange(size), n_tokens - 1)
    depths = pack.positions[starts]
    ancestors = pack.paths[pack.owners[starts], : depths.max()]
    keys = np.hstack([ancestors.clip(min=0), queries])
    is_real = np.hstack([np.arange(depths.max()) < depths[:, None], starts[:, None] + np.arange(size) < n_tokens])

    # The tokens that descend from a slot follow it, up to the last token of the last prompt through it.
    subtree_ends = np.zeros(n_tokens + 1, dtype=np.int64)  # the spare last entry takes the -1s
    np.maximum.at(subtree_ends, pack.paths, pack.last[:, None])
    ends = np.where(is_real, subtree_ends[keys], -1)

    def to_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    query, key, positions = to_device(queries), to_device(keys), to_device(pack.positions)
    visible = (key[:, None, :] <= query[:, :, None]) & (query[:, :, None] <= to_device(ends)[:, None, :])
    return Plan(query, torch.arange(n_tokens, device=device), key, visible, positions[query], positions[key], memory)


def _packed_attention(
    module: Any,
    query: Float[Tensor, "batch head token d"],
    key: Float[Tensor, "batch kv_head token d"],
    value: Float[Tensor, "batch kv_head token d"],
    _mask: None,
    *,
    plan: Plan,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_unused: Any,
) -> tuple[Float[Tensor, "batch token head d"], None]:
    batch, n_heads, n_tokens, d = query.shape
    n_kv_heads, n_groups = key.shape[1], batch * len(plan.keys)
    into_groups, out_of_groups, slots, mask = plan.prepare(query, n_kv_heads, sliding_window)
    key, value = key.transpose(1, 2), value.transpose(1, 2)
    if plan.memory is not None:
        key, value = plan.memory(module.layer_idx, key, value)

    def gather(states: Tensor) -> Tensor:
        return states.index_select(1, slots).view(n_groups, -1, n_kv_heads, d).transpose(1, 2)

    # The heads that share a key become extra queries, so keys are never repeated.
    folded = (batch, -1, n_heads // n_kv_heads * d)
    grouped = query.transpose(1, 2).reshape(folded).index_select(1, into_groups).view(n_groups, n_kv_heads, -1, d)
    mixed = scaled_dot_product_attention(grouped, gather(key), gather(value), attn_mask=mask, scale=scaling)
    return mixed.reshape(folded).index_select(1, out_of_groups).view(batch, n_tokens, n_heads, d), None


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
