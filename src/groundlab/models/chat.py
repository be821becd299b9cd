"""Put calls to a local model or an OpenAI-compatible endpoint, and keep each reply so that none is asked for twice."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from groundlab.config.settings import ChatConfig
from groundlab.errors import GroundlabError
from groundlab.models.checkpoint import inspect_checkpoint
from groundlab.progress import progress_bar
from groundlab.store.cache import Cache

if TYPE_CHECKING:
    from groundlab.models.model import Model

# Answers in one round: enough to share the prompts between them, and few enough that stopping loses little.
ROUND_SIZES = {"cpu": 4096, "gpu": 65536}
NOT_KEPT = ("rejected", "server_error")  # these cost nothing, so a later run tries them again


class Call(NamedTuple):
    user: str | None
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0  # tells repeats apart; a local model also samples with it
    prefill: str = ""  # this and `stop` are for local models
    stop: str | None = None


class Reply(NamedTuple):
    """`failure` is empty, cut_off, refused, or one of `NOT_KEPT`."""

    text: str
    failure: str | None = None

    @property
    def usable(self) -> str:
        """The text without any reasoning before it, and without a last line that was cut off."""
        text = self.text.rpartition("</think>")[2]
        if "<think>" in text or self.failure not in (None, "cut_off"):
            return ""
        return (text.rpartition("\n")[0] if self.failure else text).strip()


Deliver = Callable[[Call, Reply], None]


class Chat(ABC):
    name: str
    key: str  # names the model, and changes whenever its answers could
    stage: str
    room_to_think = 0  # tokens to allow beyond those of the answer itself

    def __init__(self, store: Cache | None) -> None:
        self.store = store

    @abstractmethod
    def _answer(self, calls: Sequence[Call], deliver: Deliver) -> None:
        """Hand over each reply as soon as it is there."""

    def check(self) -> None:  # noqa: B027
        """Raise now if the first call would fail for want of a key."""

    def stored(self, call: Call) -> Reply | None:
        kept = self.store and self.store.get_json(self.stage, (self.key, call))
        return Reply(kept["text"], kept["failure"]) if kept else None

    def complete(self, calls: Sequence[Call], label: str | None = None, may_all_fail: bool = False) -> list[Reply]:
        replies = {call: reply for call in dict.fromkeys(calls) if (reply := self.stored(call))}
        if lacking := [call for call in dict.fromkeys(calls) if call not in replies]:
            with progress_bar(label, len(lacking)) as advance:

                def deliver(call: Call, reply: Reply) -> None:
                    replies[call] = reply
                    if self.store and reply.failure not in NOT_KEPT:
                        record = {"model": self.key, **call._asdict(), **reply._asdict()}
                        self.store.put_json(self.stage, (self.key, call), record)
                    advance(1)

                self._answer(lacking, deliver)
        if calls and all(reply.failure in NOT_KEPT for reply in replies.values()) and not may_all_fail:
            raise GroundlabError(
                f"{self.key} answered no call ({replies[calls[0]].text}). Check the URL and the model."
            )
        return [replies[call] for call in calls]

    def ask(self, questions: Sequence[str], max_tokens: int, seed: int | None = None) -> list[str | None]:
        """One answer each, or None. With no seed it is greedy, and with one at temperature 1."""
        calls = [Call(text, max_tokens + self.room_to_think, float(seed is not None), seed or 0) for text in questions]
        return [reply.usable or None for reply in self.complete(calls)]


class LocalChat(Chat):
    stage = "replies"

    def __init__(
        self, name: str, dtype: str, load: Callable[[], "Model"], store: Cache | None = None, **sampling: Any
    ) -> None:
        """`sampling` is any top_k or top_p in place of the model's own."""
        super().__init__(store)
        self.name, self.load, self.sampling = name, load, sampling
        own = "".join(f", {option} {value}" for option, value in sampling.items())
        self.key = f"{name} ({inspect_checkpoint(name).revision[:18]}, {dtype}{own})"

    def _answer(self, calls: Sequence[Call], deliver: Deliver) -> None:
        seeds_of: dict[Call, list[int]] = {}
        for call in calls:
            seeds_of.setdefault(call._replace(seed=0), []).append(call.seed)
        alike: dict[tuple, list[Call]] = {}
        for call, own in seeds_of.items():
            alike.setdefault((call.max_tokens, call.temperature, call.stop, *own), []).append(call)
        model = self.load()
        for (max_tokens, temperature, stop, *seeds), group in alike.items():
            size = max(1, ROUND_SIZES["cpu" if model.device.type == "cpu" else "gpu"] // 8 // len(seeds))
            for start in range(0, len(group), size):
                some = group[start : start + size]
                prompts = [(model.chat_prompt(call.user) if call.user else "") + call.prefill for call in some]
                room = model.backbone.config.max_position_embeddings - max(map(len, model.tokenize(prompts, room=1)))
                options: dict[str, Any] = {"max_new_tokens": min(max_tokens, room), "temperature": temperature}
                for call, samples in zip(
                    some,
                    model.generate_under([()], prompts, seeds, stop=stop, **options, **self.sampling)[0],
                    strict=True,
                ):
                    for seed, (text, complete) in zip(seeds, samples, strict=True):
                        failure = "cut_off" if not complete else None if text.strip() else "empty"
                        deliver(call._replace(seed=seed), Reply(text, failure))


def open_chat(settings: ChatConfig, store: Cache | None = None, device: str = "auto", dtype: str = "auto") -> Chat:
    if settings.base_url:
        from groundlab.models.api import ApiChat

        return ApiChat(settings, store)
    from groundlab.models.hardware import choose_dtype

    @functools.cache
    def load() -> "Model":
        from groundlab.models.loading import load_model

        return load_model(settings.model, dtype=dtype, device=device)

    return LocalChat(settings.model, choose_dtype(dtype, device), load, store)
