"""A transformers model as the hot path sees it: decoder blocks, a head, and one packed forward pass."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from groundlab.errors import GroundlabError
from groundlab.models.attention import PACKED_ATTENTION, Plan
from groundlab.models.checkpoint import EMBEDDINGS
from groundlab.models.edits import DECODING_STEP, Intervention, Places, after_first_token, apply_edits

Hook = Callable[[Tensor], Tensor | None]


class Backbone:
    def __init__(self, hf: Any) -> None:
        self.config = hf.config.get_text_config()
        unsupported = ("final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention")
        if options := [name for name in unsupported if getattr(self.config, name, None)]:
            raise GroundlabError(f"groundlab cannot run a model with {options[0]}. Use a model without it.")
        self._hf = hf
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
        self._places = DECODING_STEP
        self._prompt_length: int | None = None

    @property
    def interventions(self) -> list[Intervention]:
        """Those in force, outermost first."""
        return [intervention for block in self._steering for intervention in block]

    @torch.no_grad()
    def forward(
        self,
        tokens: Int[Tensor, " token"],
        positions: Int[Tensor, " token"],
        plan: Plan,
        hooks: Mapping[int, Hook],
        generated: bool = False,
    ) -> Float[Tensor, "batch token d_model"]:
        """The final hidden states of packed tokens. Each hook sees its block's output after any steering."""
        with self.lock, ExitStack() as undo:
            self._places = DECODING_STEP if generated else Places(positions > 0, False)
            undo.callback(setattr, self.config, "_attn_implementation", self.config._attn_implementation)
            self.config._attn_implementation = PACKED_ATTENTION
            for layer, hook in hooks.items():
                undo.enter_context(
                    self.blocks[0].register_forward_pre_hook(lambda _m, inputs, hook=hook: hook(inputs[0]))
                    if layer == EMBEDDINGS
                    else self.blocks[layer].register_forward_hook(lambda _m, _i, out, hook=hook: hook(out))
                )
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
        if not interventions:
            return
        keep(self._watching_generate())
        for module in {self._hf.base_model, self.decoder}:
            keep(module.register_forward_pre_hook(self._find_places, with_kwargs=True))
        for layer in {intervention.layer for intervention in interventions}:

            def edit(_block: Any, _inputs: Any, resid: Tensor, layer: int = layer) -> Tensor:
                return apply_edits(interventions, layer, resid, self._places)

            keep(self.blocks[layer].register_forward_hook(edit, prepend=True))

    @contextmanager
    def _watching_generate(self) -> Iterator[None]:
        """Note the prompt's length in transformers' `generate`, whose passes do not show it if they use no cache."""
        generate, is_own_attribute = self._hf.generate, "generate" in vars(self._hf)

        def watched(*args: Any, **kwargs: Any) -> Any:
            inputs = _model_inputs(args, kwargs)
            self._prompt_length = 1 if inputs is None else inputs.shape[1]
            try:
                return generate(*args, **kwargs)
            finally:
                self._prompt_length = None

        self._hf.generate = watched
        try:
            yield
        finally:
            del self._hf.generate
            if is_own_attribute:
                self._hf.generate = generate

    def _find_places(self, module: Any, args: tuple, kwargs: dict) -> None:
        """Tell the tokens of a plain transformers call apart."""
        mask, positions, cache = (kwargs.get(name) for name in ("attention_mask", "position_ids", "past_key_values"))
        if "plan" in kwargs or (module is not self._hf.base_model and isinstance(mask, dict)):
            return  # `forward` did; or a multimodal model made these masks, from the padding that this hook just saw
        n_new, n_past = _model_inputs(args, kwargs).shape[1], 0 if cache is None else int(cache.get_seq_length())
        columns = torch.arange(n_past, n_past + n_new)
        if isinstance(mask, Tensor) and mask.ndim == 2:
            editable = after_first_token(mask)[:, -n_new:]
        else:
            editable = (columns if positions is None else positions) > 0
        # In a loop of the user's own, a lone token after a cache is a generated one.
        prompt_length = self._prompt_length or n_past + n_new * (n_new > 1)
        is_generated = (columns >= prompt_length).to(editable.device)
        self._places = Places(editable & ~is_generated, editable & is_generated)


def _model_inputs(args: tuple, kwargs: dict) -> Any:
    given = (*args[:1], *map(kwargs.get, ("inputs", "input_ids", "inputs_embeds")))
    return next((inputs for inputs in given if inputs is not None), None)
