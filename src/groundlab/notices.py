"""What users must know of their data, such as rows left out or words matched: logged, and kept for the report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("notices", default=None)


def tell(notice: str) -> None:
    if (collected := _collected.get()) is not None:
        if notice in collected:
            return
        collected.append(notice)
    logging.getLogger("groundlab").warning(notice)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Yield a list that gathers all that is told inside the block, each notice once."""
    token = _collected.set(notices := [])  # type: ignore[var-annotated]
    try:
        yield notices
    finally:
        _collected.reset(token)
