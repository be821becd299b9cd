"""The keys and values of one batch of generation, in a flat pool of slots that rows share."""

import numpy as np
import torch
from torch import Tensor

from groundlab.models.attention import Plan
from groundlab.models.backbone import Backbone
from groundlab.models.packing import Indices, Pack

_CPU_POOL_BYTES = 2**29
_SHARE_OF_FREE_GPU_MEMORY = 0.5


def slot_budget(backbone: Backbone) -> int:
    """How many tokens' keys and values may be held at once."""
    config, device = backbone.config, backbone.device
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    n_kv_heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    slot_bytes = 2 * len(backbone.blocks) * n_kv_heads * head_size * backbone.dtype.itemsize
    if device.type != "cuda":
        return _CPU_POOL_BYTES // slot_bytes
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(free * _SHARE_OF_FREE_GPU_MEMORY) // slot_bytes


class KvCache:
    """The pool starts with one copy of the packed prompts for each condition. Generated tokens follow as they come.

    A family is one prompt under one condition. Its rows, one for each seed, attend as one group.
    """

    def __init__(self, pack: Pack, n_conditions: int, n_seeds: int, capacity: int, device: torch.device) -> None:
        self.capacity, self.n_seeds, self.device = capacity, n_seeds, device
        self.pools: dict[int, tuple[Tensor, Tensor]] = {}
        self.used = n_conditions * len(pack.tokens)
        offsets = np.arange(n_conditions)[:, None, None] * len(pack.tokens)
        paths = np.where(pack.paths < 0, -1, pack.paths + offsets).reshape(-1, pack.paths.shape[1])
        self.prompt_slots = torch.from_numpy(paths).to(device)  # [family, position]
        self.new_slots = torch.empty((len(paths), 0), dtype=torch.long, device=device)  # [family, step * seed]

    def store_prompts(self, layer: int, keys: Tensor, values: Tensor) -> None:
        """Keys and values are [condition, token, head, d]."""
        key_pool, value_pool = (keys.new_empty((1, self.capacity, *keys.shape[2:])) for _ in range(2))
        key_pool[0, : self.used], value_pool[0, : self.used] = keys.flatten(0, 1), values.flatten(0, 1)
        self.pools[layer] = key_pool, value_pool

    def plan_step(self, rows: Indices) -> tuple[Plan, Tensor]:
        """Give one more token to each of these rows (family * n_seeds + seed). Returns the plan and their positions."""
        start, self.used = self.used, self.used + len(rows)
        if self.used > self.capacity:
            raise torch.OutOfMemoryError("The answers outgrew the pool of keys and values.")
        families, group = np.unique(rows // self.n_seeds, return_inverse=True)
        family, seats, row = (
            torch.from_numpy(array).to(self.device, non_blocking=True)
            for array in (families, group * self.n_seeds + rows % self.n_seeds, rows)
        )
        token = torch.arange(len(rows), device=self.device)
        queries = token.new_zeros(len(families) * self.n_seeds).index_copy_(0, seats, token).view(-1, self.n_seeds)
        added = token.new_full((len(self.new_slots) * self.n_seeds,), -1).index_copy_(0, row, start + token)
        self.new_slots = torch.cat([self.new_slots, added.view(-1, self.n_seeds)], dim=1)

        prompt, new = self.prompt_slots[family], self.new_slots[family]
        column = torch.arange(new.shape[1], device=self.device)
        is_own = column % self.n_seeds == column[: self.n_seeds, None]
        visible = torch.cat([(prompt >= 0)[:, None].expand(-1, self.n_seeds, -1), (new >= 0)[:, None] & is_own], dim=2)
        lengths = (prompt >= 0).sum(1, keepdim=True)
        key_positions = torch.cat([torch.ones_like(prompt).cumsum(1) - 1, lengths + column // self.n_seeds], dim=1)
        query_positions = key_positions[:, -self.n_seeds :]

        def remember(layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            key_pool, value_pool = self.pools[layer]
            key_pool[:, start : self.used], value_pool[:, start : self.used] = keys, values
            return key_pool, value_pool

        slots = torch.cat([prompt, new], dim=1).clamp(min=0)
        plan = Plan(
            queries, seats, slots, visible, query_positions, key_positions, [(slice(None), slots.shape[1])], remember
        )
        return plan, query_positions.flatten()[seats]
