"""Modules that say for themselves what to store beside their tensors, so that any model can hold one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import nn

_stored: ContextVar[Mapping[str, Any] | None] = ContextVar("stored parts", default=None)


class StoredPart(nn.Module):
    """`stored` is what `describe` gave under this key, if the model is being loaded."""

    def __init__(self, key: str) -> None:
        super().__init__()
        self.key, self.stored = key, (_stored.get() or {}).get(key)

    def describe(self) -> dict[str, Any]:
        raise NotImplementedError


def describe_parts(model: nn.Module) -> dict[str, Any]:
    return {part.key: part.describe() for part in model.modules() if isinstance(part, StoredPart)}


@contextmanager
def restoring_parts(described: Mapping[str, Any] | None) -> Iterator[None]:
    token = _stored.set(described)
    try:
        yield
    finally:
        _stored.reset(token)
