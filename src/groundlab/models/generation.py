"""Generate for many prompts, conditions and seeds at once, doing no piece of arithmetic twice."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from groundlab.errors import GroundlabError
from groundlab.models.backbone import Backbone
from groundlab.models.branching import ConditionTree, States, distinct
from groundlab.models.edits import Intervention
from groundlab.models.kv_cache import slot_budget
from groundlab.models.packing import Pack, Tokens, in_batches, pack
from groundlab.models.sampling import Sampler, draw
from groundlab.store.keys import stable_hash

_MAX_SEEDS, _MAX_CONDITIONS = 16, 64  # larger grids go in several rounds
_USUAL_ANSWER_TOKENS = 32
_MAX_LOGITS = 2**23


class NotFinite(GroundlabError):
    pass


class Sample(NamedTuple):
    text: str
    complete: bool  # False when `max_new_tokens` cut it off


@dataclass(frozen=True)
class Decoding:
    """How tokens are chosen, and when an answer ends."""

    sampler: Sampler
    max_new_tokens: int
    end_tokens: Sequence[int]
    stop: re.Pattern[str] | None
    to_text: Callable[[list[list[int]]], list[str]]

    def read(self, answers: list[list[int]]) -> list[Sample]:
        ends = [next((i for i, token in enumerate(row) if token in self.end_tokens), None) for row in answers]
        texts = self.to_text([row[:end] for row, end in zip(answers, ends, strict=True)])
        stops = [self.stop.search(text) if self.stop else None for text in texts]
        return [
            Sample(text[: stop.end()], True) if stop else Sample(text, end is not None)
            for text, end, stop in zip(texts, ends, stops, strict=True)
        ]


def generate_grid(
    backbone: Backbone,
    conditions: Sequence[Sequence[Intervention]],
    prompts: Sequence[Tokens],
    seeds: Sequence[int],
    decoding: Decoding,
    advance: Callable[[float], None],
) -> list[list[list[Sample]]]:
    """Samples by [condition][prompt][seed]."""
    samples = [[[Sample("", False)] * len(seeds) for _ in prompts] for _ in conditions]
    slots = slot_budget(backbone)

    def work(some_conditions: list[int], some_seeds: list[int], some_prompts: list[int]) -> None:
        batch = _Batch(
            backbone,
            [conditions[index] for index in some_conditions],
            [prompts[index] for index in some_prompts],
            [seeds[index] for index in some_seeds],
            decoding,
        )
        rows = list(product(some_conditions, some_prompts, some_seeds))
        try:
            for (condition, prompt, seed), sample in zip(rows, batch.generate(slots), strict=True):
                samples[condition][prompt][seed] = sample
            return advance(len(rows))
        except torch.OutOfMemoryError:
            if len(some_prompts) > 1 or len(rows) == 1:  # `in_batches` halves the prompts
                raise
        for fewer_conditions, fewer_seeds in product(_halves(some_conditions), _halves(some_seeds)):
            work(fewer_conditions, fewer_seeds, some_prompts)

    for some_conditions, some_seeds in product(_rounds(conditions, _MAX_CONDITIONS), _rounds(seeds, _MAX_SEEDS)):
        answer_tokens = len(some_seeds) * min(decoding.max_new_tokens, _USUAL_ANSWER_TOKENS)
        budget = max(1, slots // len(some_conditions) - answer_tokens - max(map(len, prompts), default=0))
        in_batches(prompts, partial(work, some_conditions, some_seeds), budget, answer_tokens)
    return samples


def stream_conditions(
    backbone: Backbone, conditions: Sequence[Sequence[Intervention]], prompt: Tokens, seed: int, decoding: Decoding
) -> Iterator[list[Sample]]:
    """Each condition's answer so far, after every token."""
    for ended, live, answers in _Batch(backbone, conditions, [prompt], [seed], decoding).steps(slot_budget(backbone)):
        samples = ended | dict(zip(live.tolist(), decoding.read(answers.tolist()), strict=True))
        yield [samples[row] for row in range(len(conditions))]


def _rounds(items: Sequence, limit: int) -> list[list[int]]:
    return [part.tolist() for part in np.array_split(range(len(items)), -(-len(items) // limit))] if items else []


def _halves(indices: list[int]) -> list[list[int]]:
    return [half for half in (indices[::2], indices[1::2]) if half]


class _Batch:
    """One row for each condition, prompt and seed, in that order. A row leaves when its answer ends."""

    def __init__(
        self,
        backbone: Backbone,
        conditions: Sequence[Sequence[Intervention]],
        prompts: Sequence[Tokens],
        seeds: Sequence[int],
        decoding: Decoding,
    ) -> None:
        self.backbone, self.conditions, self.decoding, self.n_seeds = backbone, conditions, decoding, len(seeds)
        self.pack: Pack = pack(prompts)
        # A stream for each (prompt, seed): the same in any batch and under any condition.
        streams = [np.random.default_rng([key, seed]) for key in map(stable_hash, prompts) for seed in seeds]
        keys = np.stack([stream.integers(2**62, size=decoding.max_new_tokens) for stream in streams])
        padded = np.where(self.pack.paths < 0, self.pack.paths[:, :1], self.pack.paths)
        self.keys, self.prompt_tokens = (
            torch.from_numpy(a).to(backbone.device) for a in (keys, self.pack.tokens[padded])
        )

    def generate(self, slots: int) -> list[Sample]:
        ((samples, _, _),) = deque(self.steps(slots), maxlen=1)
        return [samples[row] for row in range(len(samples))]

    @torch.inference_mode()
    def steps(self, slots: int) -> Iterator[tuple[dict[int, Sample], Tensor, Tensor]]:
        """After each token: the rows that have ended, and the others with their tokens. No hook outlives a step."""
        limit, n_streams = self.decoding.max_new_tokens, len(self.keys)
        n_rows = len(self.conditions) * n_streams
        room = n_rows * (limit - 1)
        if n_rows > 1:  # such a batch can be split if its answers run long
            room = min(room, max(0, slots - len(self.conditions) * len(self.pack.tokens)))
        live = torch.arange(n_rows, device=self.backbone.device)
        texts = live % n_streams // self.n_seeds  # rows that have read the same tokens have the same number here
        tree = ConditionTree(self.backbone, self.conditions, self.pack, live // n_streams, texts, room)
        states, answers = tree.read_prompts(), live.new_empty((n_rows, 0))
        samples: dict[int, Sample] = {}
        while True:
            if not states.hidden.sum(dtype=torch.float32).isfinite():
                raise NotFinite("The model's activations became non-finite while generating. Lower the dose.")
            tokens = self._choose(states, live % n_streams, answers)
            answers = torch.cat([answers, tokens[:, None]], dim=1)
            texts, row_of_text = distinct(texts * self.backbone.config.vocab_size + tokens)
            ended = self._ended(answers[row_of_text], everything=answers.shape[1] == limit)
            if ended:
                going_on = ~torch.isin(texts, texts.new_tensor(list(ended)))
                done = zip(live[~going_on].tolist(), texts[~going_on].tolist(), strict=True)
                samples |= {row: ended[text] for row, text in done}
                live, texts, answers = live[going_on], texts[going_on], answers[going_on]
            yield samples, live, answers
            if len(samples) == n_rows:
                return
            if ended:
                tree.keep(going_on)
            states = tree.step(texts, answers[:, -1])

    def _ended(self, answers: Tensor, everything: bool) -> dict[int, Sample]:
        tokens = answers.cpu().numpy()
        may_have_ended = np.isin(tokens, self.decoding.end_tokens).any(axis=1)
        suspects = np.flatnonzero(may_have_ended | (everything or self.decoding.stop is not None))
        read = self.decoding.read(tokens[suspects].tolist()) if len(suspects) else []
        return {i: sample for i, sample in zip(suspects.tolist(), read, strict=True) if everything or sample.complete}

    def _choose(self, states: States, streams: Tensor, answers: Tensor) -> Tensor:
        """Each row's next token, from a slice of the states at a time, since a large vocabulary makes logits huge."""
        sampler, device = self.decoding.sampler, self.backbone.device
        n_logits = _MAX_LOGITS * (1 if device.type == "cpu" else 32) // (1 if sampler.top_k else self.n_seeds)
        size, chosen = max(1, n_logits // self.backbone.config.vocab_size), torch.empty_like(streams)
        for start in range(0, len(states.hidden), size):
            logits = self.backbone.head(states.hidden[start : start + size]).to(device)
            if sampler.repetition_penalty != 1:
                own = states.row_of_state[start : start + size]
                seen = torch.cat([self.prompt_tokens[streams[own] // self.n_seeds], answers[own]], dim=1)
                logits = sampler.penalise(logits, seen)
            (rows,) = torch.where(states.state_of_row // size == start // size)
            odds, tokens = (part[states.state_of_row[rows] - start] for part in sampler.odds(logits))
            chosen[rows] = draw(odds, tokens, self.keys[streams[rows], answers.shape[1]])
        return chosen
