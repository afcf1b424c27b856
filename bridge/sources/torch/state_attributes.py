"""Recurrent state that a module keeps in its own buffers or attributes, as legged-robot exporters do."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from bridge.errors import InputError
from bridge.sources.user_code.watcher import tensors_in


class AttributeState:
    """The `tensors` of one step. `names` has a dotted path for each, or one path for a tuple of all."""

    def __init__(self, module: nn.Module, names: Sequence[str], tensors: Sequence[Tensor]) -> None:
        self.module = module
        self.names = names
        self.tensors = tensors

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Put the tensors into the module for the block. Afterwards `tensors` holds what it has left there."""
        places = [self._place(name) for name in self.names]
        originals = [getattr(owner, attribute) for owner, attribute in places]
        values: list[Any] = [tensor.clone() for tensor in self.tensors]
        if len(values) > len(places):
            values = [tuple(values)]
        try:
            for (owner, attribute), value in zip(places, values, strict=True):
                setattr(owner, attribute, value)
            yield
            self.tensors = list(tensors_in([getattr(owner, attribute) for owner, attribute in places]))
        finally:
            for (owner, attribute), original in zip(places, originals, strict=True):
                setattr(owner, attribute, original)

    def _place(self, name: str) -> tuple[Any, str]:
        *path, attribute = name.split(".")
        owner = self.module
        for step in path:
            owner = getattr(owner, step, None)  # type: ignore[assignment]
        if not hasattr(owner, attribute):
            raise InputError(f"source.state_attributes has {name}, which the module lacks.", code="bad-profile")
        return owner, attribute
