"""Pack prompts into one row of tokens, in which a prefix that they share stands once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Tokens = list[int]
Indices = NDArray[np.int64]
_TILE = 32


@dataclass(frozen=True)
class Pack:
    """The tree of some prompts' prefixes, laid out depth first. A slot is a place in that row."""

    tokens: Indices
    positions: Indices
    paths: Indices  # [prompt, position]: the slot of each token of each prompt, and -1 past its end
    owners: Indices  # for each slot, one prompt that passes through it
    last: Indices  # for each prompt, the slot of its last token


def shared_length(first: Tokens, second: Tokens) -> int:
    for position, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return position
    return min(len(first), len(second))


def pack(prompts: Sequence[Tokens]) -> Pack:
    """Pack prompts, which share most when they are sorted."""
    paths = np.full((len(prompts), max(map(len, prompts))), -1)
    tokens: list[int] = []
    positions: list[int] = []
    owners: list[int] = []
    for row, prompt in enumerate(prompts):
        shared = shared_length(prompts[row - 1], prompt) if row else 0
        n_new = len(prompt) - shared
        paths[row, :shared] = paths[row - 1, :shared]
        paths[row, shared : len(prompt)] = np.arange(len(tokens), len(tokens) + n_new)
        tokens += prompt[shared:]
        positions += range(shared, len(prompt))
        owners += [row] * n_new
    # Matrix products run a tenth faster on whole tiles of rows. No token attends to the filler.
    filler = [0] * (-len(tokens) % _TILE if len(tokens) > 8 * _TILE else 0)
    return Pack(np.array(tokens + filler), np.array(positions + filler), paths, np.array(owners + filler), paths.max(1))


def of_equal_length(prompts: Sequence[Tokens], budget: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The indices and tokens of batches that need no padding. An encoder can share no prefix."""
    by_length = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
    for length, rows in groupby(by_length, key=lambda row: len(prompts[row])):
        for batch in torch.tensor(list(rows)).split(max(1, budget // length)):
            yield batch, torch.tensor([prompts[row] for row in batch.tolist()])


def in_batches(
    prompts: Sequence[Tokens], work: Callable[[list[int]], None], budget: float, cost_per_prompt: int = 1
) -> None:
    """Call `work` on the indices of sorted prompts, about `budget` packed tokens at a time.

    When memory runs out the batch is halved, for good, and tried again.
    """
    order = sorted(range(len(prompts)), key=lambda index: prompts[index])
    ordered = [prompts[index] for index in order]
    new_tokens = [len(b) - shared_length(a, b) for a, b in zip([[], *ordered], ordered, strict=False)]
    spent = np.cumsum(np.array(new_tokens) + cost_per_prompt)
    start = 0
    while start < len(order):
        # Batches of equal size: a short last batch would run at a fraction of the speed.
        left = spent[-1] - spent[start]
        size = left / max(1, np.ceil(left / budget))
        stop = int(np.searchsorted(spent, spent[start] + size, side="right"))
        try:
            work(order[start:stop])
            start = stop
        except torch.OutOfMemoryError:
            if stop - start == 1:
                raise
            budget = (spent[stop - 1] - spent[start]) / 2  # may fall below 1, so that even equal prompts part
