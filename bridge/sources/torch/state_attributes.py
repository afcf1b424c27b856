"""Recurrent state that a module keeps in its own buffers or attributes, as legged-robot exporters do."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bridge.errors import InputError
from bridge.profile import Profile
from bridge.sources.torch.arguments import find_method, leaves
from bridge.sources.torch.observations import weight_widths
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


def state_in_attributes(module: nn.Module, profile: Profile) -> dict[str, Any]:
    """`state_attributes` and `state` for a module that changes tensors of its own when it is called."""
    before = {}
    for name, tensors in _tensor_attributes(module).items():
        before[name] = [tensor.clone() for tensor in tensors]
    method = find_method(module, profile.source, "")
    shapes = [sensor.shape for sensor in profile.read_sensors]
    shapes += [(width,) for width in weight_widths(module)]
    for shape in shapes:
        with contextlib.suppress(Exception):
            method(torch.ones(1, *shape))
            break
    names, state = [], []
    for name, tensors in _tensor_attributes(module).items():
        if name in before and all(map(torch.equal, tensors, before[name])):
            continue
        names.append(name)
        for tensor in tensors:
            shape_words: list[Any] = list(tensor.shape)
            # An LSTM's state is [layers, batch, size], and most others are [batch, ...].
            batch_axis = 1 if tensor.ndim == 3 and tensor.shape[1] == 1 else 0
            shape_words[batch_axis] = "batch"
            state.append(shape_words)
    return {"state_attributes": names, "state": state} if names else {}


def _tensor_attributes(module: nn.Module) -> dict[str, list[Tensor]]:
    """The buffers, and the attributes that hold a tensor or a tuple of them, by path."""
    found = {name: [buffer] for name, buffer in module.named_buffers()}
    for path, part in module.named_modules():
        for name, value in vars(part).items():
            if not isinstance(value, Tensor | tuple):
                continue
            tensors = [leaf for _, leaf in leaves(value)]
            if tensors and all(isinstance(leaf, Tensor) for leaf in tensors):
                found[f"{path}.{name}".strip(".")] = tensors
    return found
