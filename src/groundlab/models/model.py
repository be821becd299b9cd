"""The model that users hold: text in, residuals or text out."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from tokenizers.decoders import DecodeStream
from torch import Tensor

from groundlab.config.settings import as_pattern
from groundlab.errors import GroundlabError
from groundlab.models.backbone import Backbone
from groundlab.models.checkpoint import check_layer
from groundlab.models.edits import Condition, Intervention, check_interventions
from groundlab.models.generation import Decoding, NotFinite, Sample, generate_grid, stream_conditions
from groundlab.models.packing import Indices, Pack, Tokens, in_batches, pack, shared_length
from groundlab.models.recording import is_outlier, read_slots, run_pack, token_budget, token_losses
from groundlab.models.sampling import Sampler
from groundlab.progress import Advance, progress_bar


class Model:
    """Made by `load_model`. Layer L is the output of block L, from 0. `progress` labels a progress bar."""

    def __init__(self, hf: Any, tokenizer: Any, name: str) -> None:
        self.hf, self.tokenizer, self.name = hf.eval(), tokenizer, name
        self.backbone = Backbone(hf)
        self.n_layers: int = len(self.backbone.blocks)
        self.d_model: int = self.backbone.config.hidden_size
        self.device, self.dtype = self.backbone.device, self.backbone.dtype
        self.batch_tokens = token_budget(self.device)
        self.adds_bos = tokenizer("a").input_ids[0] == tokenizer.bos_token_id

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.n_layers} layers of width {self.d_model}, {self.dtype} on {self.device})"

    def tokenize(self, prompts: Sequence[str], room: int = 0, cut_at: int | None = None) -> list[list[int]]:
        """Token ids, with BOS only where the tokenizer or the text has one, and never twice."""
        if isinstance(prompts, str):
            raise GroundlabError("Give a list of prompts, not one string: [prompt].")
        bos, limit = self.tokenizer.bos_token_id, self.backbone.config.max_position_embeddings
        texts = list(prompts)
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        encoded: list[list[int]] = self.tokenizer(texts, **options).input_ids if texts else []
        for text, ids in zip(texts, encoded, strict=True):
            if self.adds_bos:
                ids.insert(0, bos)
            while ids[:2] == [bos, bos]:
                del ids[0]
            if cut_at:
                del ids[min(cut_at, limit) :]
            if not 0 < len(ids) <= limit - room:
                raise GroundlabError(
                    f"The prompt {text[:60]!r} has {len(ids)} tokens, and {self.name} takes 1 to {limit - room}"
                    f"{f' before {room} new ones' if room else ''}. Change its length."
                )
        return encoded

    def chat_prompt(self, message: str) -> str:
        """One user turn in the model's chat markup, up to where the reply starts."""
        if not self.tokenizer.chat_template:
            raise GroundlabError(f"{self.name} has no chat template. Use prompts with a `prefill` and no `user` turn.")
        turns = [{"role": "user", "content": message}]
        return self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)

    def record(
        self, prompts: Sequence[str], layers: Iterable[int], *, progress: str | None = None
    ) -> dict[int, Float[Tensor, "prompt d_model"]]:
        """The residuals at each prompt's last token, in float32 on the CPU."""
        wanted, tokens = self._check_layers(layers), self.tokenize(prompts)
        recorded = torch.empty(len(wanted), len(tokens), self.d_model)

        def read(batch: list[int], packed: Pack) -> None:
            recorded[:, batch] = self._read_finite(packed, packed.last, wanted)

        self._over_packs(tokens, read, progress)
        return dict(zip(wanted, recorded, strict=True))

    def record_spans(
        self, prompts: Sequence[Tokens], spans: Sequence[slice], layers: list[int]
    ) -> Float[Tensor, "layer prompt d_model"]:
        """The mean residual over a span of each prompt's tokens. The layers may include the embeddings."""
        means = torch.empty(len(layers), len(prompts), self.d_model)

        def read(batch: list[int], packed: Pack) -> None:
            own = [path[spans[index]] for index, path in zip(batch, packed.paths, strict=True)]
            slots, places = np.unique(np.concatenate(own), return_inverse=True)
            resid, lengths = self._read_finite(packed, slots, layers)[:, places], torch.tensor(list(map(len, own)))
            owners = torch.arange(len(batch)).repeat_interleave(lengths)
            sums = resid.new_zeros(len(layers), len(batch), self.d_model).index_add_(1, owners, resid)
            means[:, batch] = sums / lengths[:, None]

        self._over_packs(prompts, read, None)
        return means

    def record_tokens(
        self,
        prompts: Sequence[Tokens],
        layers: Iterable[int],
        take: Callable[[Float[Tensor, "layer token d_model"]], None],
        *,
        progress: str | None = None,
    ) -> None:
        """Hand `take` the residuals of every token but the first, batch by batch, and a shared prefix once a batch."""
        wanted = self._check_layers(layers)

        def read(_batch: list[int], packed: Pack) -> None:
            take(self._read_finite(packed, np.flatnonzero(packed.positions > 0), wanted))

        self._over_packs(prompts, read, progress)

    def logits(
        self, prompts: Sequence[str], tokens: Sequence[int] | None = None, *, progress: str | None = None
    ) -> Float[Tensor, "prompt token"]:
        """The logits of the next token after each prompt: of all tokens, or of those given."""
        return self.logits_after(self.tokenize(prompts), tokens, progress=progress)

    def logits_after(
        self, encoded: Sequence[Tokens], tokens: Sequence[int] | None = None, *, progress: str | None = None
    ) -> Float[Tensor, "prompt token"]:
        columns = slice(None) if tokens is None else list(tokens)
        logits = torch.empty(len(encoded), self.backbone.config.vocab_size if tokens is None else len(tokens))

        @torch.no_grad()
        def read(batch: list[int], packed: Pack) -> None:
            hidden = run_pack(self.backbone, packed, {})[0, packed.last]
            logits[batch] = self.backbone.head(hidden)[:, columns].cpu().float()

        self._over_packs(encoded, read, progress)
        self._check_finite(logits.sum(-1).numpy())
        return logits

    def scan(
        self,
        prompts: Sequence[Tokens],
        readers: Sequence[tuple[int, Callable[[Tensor], Tensor]]],
        *,
        progress: str | None = None,
    ) -> list[Float[np.ndarray, "token reader"]]:
        """Apply each reader to its layer's residual at every token. The first token and outliers read as 0."""
        layers = self._check_layers(layer for layer, _ in readers)
        scans = [np.empty(0)] * len(prompts)

        def read(batch: list[int], packed: Pack) -> None:
            resid = self._read_finite(packed, np.arange(len(packed.tokens)), layers)
            of_layer = dict(zip(layers, resid, strict=True))
            columns = [reader(of_layer[layer]) * ~is_outlier(of_layer[layer]) for layer, reader in readers]
            values = torch.stack(columns, dim=1).numpy()
            values[packed.positions == 0] = 0
            for index, path in zip(batch, packed.paths, strict=True):
                scans[index] = values[path[path >= 0]]

        self._over_packs(prompts, read, progress)
        return scans

    def loss(self, prompts: Sequence[str]) -> float:
        """The mean cross-entropy of each prompt's tokens after its second. A shared prefix counts once."""
        encoded = self.tokenize(prompts)
        losses = {
            tuple(ids[: end + 1]): loss
            for ids, own in zip(encoded, self._losses_from(encoded, [2] * len(encoded)), strict=True)
            for end, loss in enumerate(own.tolist(), 2)
        }
        return sum(losses.values()) / len(losses) if losses else float("nan")

    def answer_losses(self, prompts: Sequence[str], answers: Sequence[str]) -> list[Float[np.ndarray, " token"]]:
        """The cross-entropy of each token of each answer, after its prompt."""
        distinct = list(dict.fromkeys(prompts))
        starts = dict(zip(distinct, self.tokenize(distinct), strict=True))
        whole = self.tokenize([prompt + answer for prompt, answer in zip(prompts, answers, strict=True)])
        shared = [max(1, shared_length(starts[prompt], ids)) for prompt, ids in zip(prompts, whole, strict=True)]
        return self._losses_from(whole, shared)

    def _losses_from(self, encoded: Sequence[Tokens], starts: Sequence[int]) -> list[np.ndarray]:
        losses = [np.empty(0)] * len(encoded)

        def read(batch: list[int], packed: Pack) -> None:
            paths = [path[starts[i] : len(encoded[i])] for i, path in zip(batch, packed.paths, strict=True)]
            slots = np.unique(np.concatenate(paths))
            self._check_finite(by_slot := token_losses(self.backbone, packed, slots))
            for index, path in zip(batch, paths, strict=True):
                losses[index] = by_slot[np.searchsorted(slots, path)]

        self._over_packs(encoded, read, None)
        return losses

    @torch.no_grad()
    def direct_logits(self, direction: Float[Tensor, " d_model"]) -> Float[Tensor, " token"]:
        """How a direction moves each logit through the final norm and the head, about the mean and less any bias."""
        both_ways = torch.stack([direction, -direction]).to(self.device, self.dtype)
        up, down = self.backbone.head(self.backbone.final_norm(both_ways)).float().cpu()
        return (up - down - (up - down).mean()) / 2

    def token_texts(self, tokens: Tokens) -> list[str]:
        """Pieces that join to the text. A character that spans several tokens goes to the last of them."""
        stream = DecodeStream(skip_special_tokens=True)
        return [stream.step(self.tokenizer.backend_tokenizer, token) or "" for token in tokens]

    @property
    def interventions(self) -> list[Intervention]:
        """Those in force, in the order in which they act on a layer."""
        return self.backbone.interventions

    def steer(self, *interventions: Condition) -> AbstractContextManager[None]:
        """Apply interventions inside a `with` block, to these methods and to plain calls of `self.hf`. Blocks nest."""
        return self.backbone.steer(check_interventions(interventions, self.n_layers, self.name))

    def generate(self, prompts: Sequence[str], seeds: Iterable[int] = (0,), **options: Any) -> list[list[str]]:
        """Continuations by [prompt][seed]. The options are those of `generate_under`."""
        return [[sample.text for sample in row] for row in self.generate_under([()], prompts, seeds, **options)[0]]

    def generate_under(
        self,
        conditions: Sequence[Condition],
        prompts: Sequence[str],
        seeds: Iterable[int] = (0,),
        *,
        max_new_tokens: int = 64,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: str | None = None,
        progress: str | Advance | None = None,
    ) -> list[list[list[Sample]]]:
        """Samples by [condition][prompt][seed], where a condition is an intervention or a list of them.

        Sampling follows the model's generation settings unless they are given here; temperature 0 is greedy.
        An answer ends at the model's end token, or with the first match of the regular expression `stop`.
        """
        if isinstance(seeds, int) or not isinstance(conditions, Iterable):
            raise GroundlabError("Give a list of conditions and a list of seeds, as in [clamp] and range(3).")
        seeds, conditions = list(seeds), list(conditions)
        decoding = self._decoding(seeds, max_new_tokens, temperature, top_k, top_p, stop)
        checked = [check_interventions(condition, self.n_layers, self.name) for condition in conditions]
        tokens = self.tokenize(prompts, room=max_new_tokens)
        with progress_bar(progress, len(conditions) * len(tokens) * len(seeds)) as advance:
            return generate_grid(self.backbone, checked, tokens, seeds, decoding, advance)

    def stream(
        self, conditions: Sequence[Condition], prompt: str, seed: int = 0, *, max_new_tokens: int = 64, **options: Any
    ) -> Iterator[list[Sample]]:
        """Each condition's answer so far, token by token, as `generate_under` gives it. Leave it at any step."""
        decoding = self._decoding([seed], max_new_tokens, **options)
        checked = [check_interventions(condition, self.n_layers, self.name) for condition in conditions]
        (tokens,) = self.tokenize([prompt], room=max_new_tokens)
        return stream_conditions(self.backbone, checked, tokens, seed, decoding)

    def _decoding(
        self,
        seeds: list[int],
        max_new_tokens: int,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: str | None = None,
    ) -> Decoding:
        if max_new_tokens < 1 or min(seeds, default=0) < 0:
            raise GroundlabError("Give a max_new_tokens of 1 or more, and seeds of 0 or more.")
        settings = self.hf.generation_config
        ends = self.tokenizer.eos_token_id if settings.eos_token_id is None else settings.eos_token_id
        return Decoding(
            Sampler.from_model(settings, temperature=temperature, top_k=top_k, top_p=top_p),
            max_new_tokens,
            [ends] if isinstance(ends, int) else ends or [],
            re.compile(as_pattern(stop)) if stop else None,
            self._to_text,
        )

    def _to_text(self, answers: list[list[int]]) -> list[str]:
        return self.tokenizer.backend_tokenizer.decode_batch(answers, skip_special_tokens=True)

    def _check_finite(self, results: np.ndarray) -> None:
        if not np.isfinite(results).all():
            raise NotFinite(f"The logits of {self.name} are not finite. Check its weights and any steering.")

    def _check_layers(self, layers: Iterable[int]) -> list[int]:
        wanted = list(dict.fromkeys(map(int, layers)))
        if not wanted:
            raise GroundlabError("No layers were given. Name at least one.")
        for layer in wanted:
            check_layer(layer, self.n_layers, self.name)
        return wanted

    def _over_packs(
        self, prompts: Sequence[Tokens], read: Callable[[list[int], Pack], None], label: str | None
    ) -> None:
        with progress_bar(label, len(prompts)) as advance:

            def work(batch: list[int]) -> None:
                read(batch, pack([prompts[index] for index in batch]))
                advance(len(batch))

            in_batches(prompts, work, self.batch_tokens)

    def _read_finite(self, packed: Pack, slots: Indices, layers: list[int]) -> Tensor:
        resid = read_slots(self.backbone, packed, slots, layers)
        is_finite = resid.sum(-1).isfinite()
        if is_finite.all():
            return resid
        # NaN leaks through the attention mask to a prompt's neighbours, so find one that fails alone.
        for path in packed.paths:
            tokens = packed.tokens[path[path >= 0]].tolist()
            if not read_slots(self.backbone, pack([tokens]), np.arange(len(tokens)), layers).isfinite().all():
                break
        layer = min(layer for layer, row in zip(layers, is_finite, strict=True) if not row.all())
        raise GroundlabError(
            f"Layer {layer} of {self.name} is not finite for the prompt {self.tokenizer.decode(tokens)[-80:]!r}. "
            "Check the weights and any steering."
        )
