"""A transformers model as the hot path sees it: decoder blocks, a head, and one packed forward pass."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from groundlab.errors import GroundlabError
from groundlab.models.attention import PACKED_ATTENTION, Plan


class Intervention(Protocol):
    """An edit of the residual stream at the output of one block."""

    @property
    def layer(self) -> int: ...

    def edit(self, resid: Float[Tensor, "*token d_model"]) -> Float[Tensor, "*token d_model"]:
        """The new residuals, each from its own token alone. The caller spares padding and the first token."""
        ...


Hook = Callable[[Tensor], Tensor | None]


def apply_edits(
    interventions: Sequence[Intervention], layer: int, resid: Tensor, editable: Bool[Tensor, "*token"] | None = None
) -> Tensor:
    """Apply those of the interventions that belong to this layer, in order."""
    edited = resid
    for intervention in interventions:
        if intervention.layer == layer:
            edited = intervention.edit(edited)
    if edited is resid or editable is None:
        return edited
    return torch.where(editable.to(resid.device)[..., None], edited, resid)


class Backbone:
    def __init__(self, hf: Any) -> None:
        self.config = hf.config.get_text_config()
        unsupported = ("final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention")
        if options := [name for name in unsupported if getattr(self.config, name, None)]:
            raise GroundlabError(f"groundlab cannot run a model with {options[0]}. Use a model without it.")
        self._outer = hf.base_model
        self.decoder = getattr(hf.base_model, "language_model", hf.base_model)
        self.blocks = self.decoder.h if self.config.model_type == "gpt2" else self.decoder.layers
        self.final_norm = self.decoder.ln_f if self.config.model_type == "gpt2" else self.decoder.norm
        self.head = hf.get_output_embeddings()
        embeddings = hf.get_input_embeddings()
        # accelerate leaves offloaded weights on "meta", and notes on the module where they run.
        runs_on = getattr(getattr(embeddings, "_hf_hook", None), "execution_device", None)
        self.device = embeddings.weight.device if runs_on is None else torch.device(runs_on)
        self.dtype: torch.dtype = embeddings.weight.dtype
        self.lock = threading.RLock()
        self._steering: list[Sequence[Intervention]] = []
        self._steering_hooks = ExitStack()
        self._editable: Tensor | None = None

    @property
    def interventions(self) -> list[Intervention]:
        """Those in force, outermost first."""
        return [intervention for block in self._steering for intervention in block]

    @torch.no_grad()
    def forward(
        self, tokens: Int[Tensor, " token"], positions: Int[Tensor, " token"], plan: Plan, hooks: Mapping[int, Hook]
    ) -> Float[Tensor, "batch token d_model"]:
        """The final hidden states of packed tokens. Each hook sees its block's output after any steering."""
        with self.lock, ExitStack() as undo:
            undo.callback(setattr, self.config, "_attn_implementation", self.config._attn_implementation)
            self.config._attn_implementation = PACKED_ATTENTION
            for layer, hook in hooks.items():
                undo.enter_context(self.blocks[layer].register_forward_hook(lambda _m, _i, out, hook=hook: hook(out)))
            return self.decoder(input_ids=tokens[None], position_ids=positions[None], use_cache=False, plan=plan)[0]

    @contextmanager
    def steer(self, interventions: Sequence[Intervention]) -> Iterator[None]:
        """Hold the model for this thread, so that no other thread's calls are steered by accident."""
        with self.lock:
            self._steering.append(interventions)
            try:
                self._install_steering()
                yield
            finally:
                self._steering.pop()
                self._install_steering()

    def _install_steering(self) -> None:
        """One hook per steered block, ahead of all others, so that whatever reads the block sees the edit."""
        self._steering_hooks.close()
        interventions, keep = self.interventions, self._steering_hooks.enter_context
        for module in {self._outer, self.decoder} if interventions else ():
            keep(module.register_forward_pre_hook(self._find_editable, with_kwargs=True))
        for layer in {intervention.layer for intervention in interventions}:

            def edit(_block: Any, _inputs: Any, resid: Tensor, layer: int = layer) -> Tensor:
                return apply_edits(interventions, layer, resid, self._editable)

            keep(self.blocks[layer].register_forward_hook(edit, prepend=True))

    def _find_editable(self, module: Any, args: tuple, kwargs: dict) -> None:
        """Mark all but padding and each prompt's first token, in packed passes and in plain transformers calls."""
        inputs = next(x for x in (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs_embeds")) if x is not None)
        n_new = inputs.shape[1]
        mask, positions, cache = (kwargs.get(name) for name in ("attention_mask", "position_ids", "past_key_values"))
        if module is not self._outer and isinstance(mask, dict):
            return  # a multimodal model made these masks, from the padding that this hook saw a moment ago
        if isinstance(mask, Tensor) and mask.ndim == 2:
            self._editable = (mask.bool() & (mask.cumsum(-1) > 1))[:, -n_new:]
        elif positions is not None:
            self._editable = positions > 0
        else:
            n_past = 0 if cache is None else cache.get_seq_length()
            self._editable = torch.arange(n_past, n_past + n_new) > 0
