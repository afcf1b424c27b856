"""One operator of the source graph, as a rewrite sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from bridge.arrays import Array
from bridge.lowering.refusals import InvalidGraphError, NoFormError
from bridge.lowering.values import Value, View


@dataclass(frozen=True)
class OperatorCall:
    """An ONNX operator and its inputs' values. `outputs` is how many results are asked for.

    An input is None where the node leaves it out, and a tuple where it is an ONNX sequence.
    """

    op: str
    inputs: Sequence[Any]
    attributes: dict[str, Any]
    opset: int
    outputs: int

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise InvalidGraphError(f"input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        """An input that the node may leave out."""
        value: Value | None = self.inputs[index] if index < len(self.inputs) else None
        return value

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute."""
        return self.attributes.get(name, default)

    def constant(self, index: int, role: str) -> Array:
        """An input that must not be computed. `role` names it in the refusal."""
        value = self[index]
        if isinstance(value, View):
            raise NoFormError(f"takes its {role} from the observations, but only a constant has a portable form")
        return value

    def setting(self, index: int, name: str, default: Any = None) -> Any:
        """A setting that older opsets hold in an attribute and newer ones in an input."""
        if self.optional(index) is None:
            return self.get(name, default)
        return self.constant(index, name)

    def ints(self, index: int, name: str) -> list[int]:
        """A `setting` that is a list of integers; empty if it is not given."""
        return [int(entry) for entry in np.ravel(self.setting(index, name, ()))]

    def axis(self, default: int) -> int:
        """The `axis` attribute, counted from the front of the first input."""
        return normalize_axis(int(self.get("axis", default)), self[0].ndim)


def normalize_axis(axis: int, rank: int) -> int:
    """An axis that may be negative, as one that is not."""
    if not -rank <= axis < rank:
        raise InvalidGraphError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


Rewrite: TypeAlias = Callable[[OperatorCall], Any]
