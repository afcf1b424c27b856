"""A network as skrl declares one: named containers of layers, joined by expressions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bridge.policy.inputs import Input
from bridge.policy.layers import activation
from bridge.policy.steps import OneHot
from bridge.sources.skrl.expressions import Expression

OBSERVATION_NAMES = ("OBSERVATIONS", "STATES")
ACTIVATIONS = ("elu", "leaky_relu", "relu", "selu", "sigmoid", "softmax", "softplus", "softsign", "tanh")


@dataclass(frozen=True)
class Container:
    """One entry of a model's `network`: `layers` run on the value of `input`, and give the variable `name`."""

    name: str
    input: Expression
    layers: nn.Sequential


class ContainerNetwork(nn.Module):
    """Runs the containers in order, then `head` on the last one, then the `output` expression, then `ending`.

    `inputs` must be set before it runs. They may only be known once the expressions have been read.
    """

    def __init__(self, containers: Sequence[Container], head: nn.Module, output: Expression) -> None:
        super().__init__()
        self.inputs: tuple[Input, ...] = ()
        self.containers, self.head, self.output = containers, head, output
        self.registered = nn.ModuleList(container.layers for container in containers)
        self.ending = nn.Sequential()

    def reads(self, name: str) -> bool:
        """Whether any expression reads the variable `name`."""
        return any(name in expression.variables for expression in self.expressions)

    @property
    def expressions(self) -> list[Expression]:
        """The containers' inputs, and the output."""
        return [*(container.input for container in self.containers), self.output]

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None) -> tuple[Tensor, None]:
        keys = [one.key for one in self.inputs]
        variables = dict.fromkeys(OBSERVATION_NAMES, _nested(keys, inputs))
        variables["OBSERVATION_SPACE"] = _nested(keys, [one.categories for one in self.inputs])
        for container in self.containers:
            variables[container.name] = container.layers(container.input(variables))
        variables["ACTIONS"] = variables["ONE"] = self.head(variables[self.containers[-1].name])
        return self.ending(self.output(variables)), None


def container_activation(name: str) -> nn.Module:
    """The layer for one of `ACTIVATIONS`."""
    return nn.Softmax(1) if name == "softmax" else activation(name)


def _softmax(x: Tensor, dim: int = 1) -> Tensor:
    return x.softmax(dim)


# As in skrl, an activation in an expression is torch's function, and takes its arguments, such as a slope.
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(functional, name) for name in ACTIVATIONS} | {
    "softmax": _softmax,
    "concatenate": lambda parts: torch.cat(parts, 1),
    "permute": torch.permute,
    "one_hot_encoding": lambda categories, x: OneHot(categories)(x),
}


def parse_expression(text: str, names: Sequence[str], label: str) -> Expression:
    """Parse an input or output, which may read the variables in `names`. `label` says where it stands."""
    return Expression(text.replace("Shape.", ""), names, _FUNCTIONS, label)  # Release 1 also takes Shape.STATES.


def observation_keys(expression: Expression) -> list[str]:
    """The keys of the observation that an expression reads, with "" for one that has none."""
    keys: list[str] = []
    for name in expression.variables.intersection(OBSERVATION_NAMES):
        keys += expression.keys_read(name) or [""]
    return keys


def _nested(keys: Sequence[str], values: Sequence[Any]) -> Any:
    """Values under dotted keys as nested dicts. The one value of a space that has no keys stays as it is."""
    if keys == [""]:
        return values[0]
    root: dict[str, Any] = {}
    for key, value in zip(keys, values, strict=True):
        *parents, name = key.split(".")
        level = root
        for parent in parents:
            level = level.setdefault(parent, {})
        level[name] = value
    return root
