"""Portable tensors, run by torch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from bridge.lowering.graph import PortableTensor
from bridge.lowering.guards import upstream
from bridge.policy.layers import tensor

Tensor = torch.Tensor


def _padded(x: Tensor, pads: Sequence[int], value: float = 0.0) -> Tensor:
    top, left, bottom, right = pads
    return functional.pad(x, (left, right, top, bottom), value=value) if any(pads) else x


def _max_pool(x: Tensor, kernel_shape: Sequence[int], pads: Sequence[int], strides: Sequence[int]) -> Tensor:
    if len(set(pads)) == 1 and pads[0] <= kernel_shape[0] // 2:
        return functional.max_pool2d(x, kernel_shape[0], strides[0], pads[0])
    # A window that overlaps the padding already holds the edge, so repeating the edge changes no maximum.
    top, left, bottom, right = pads
    return functional.max_pool2d(
        functional.pad(x, (left, right, top, bottom), "replicate"), kernel_shape[0], strides[0]
    )


def _selu(x: Tensor, alpha: float, gamma: float) -> Tensor:
    standard = abs(alpha - 1.6732632) < 1e-6 and abs(gamma - 1.0507010) < 1e-6
    return functional.selu(x) if standard else functional.elu(x, alpha) * gamma


# Each takes a node's inputs, then its weights, and its attributes by name.
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{op: getattr(torch, op.lower()) for op in ("Abs", "Add", "Cos", "Div", "Exp", "Floor", "Log", "MatMul", "Mul")},
    **{
        op: getattr(torch, op.lower()) for op in ("Reciprocal", "Relu", "Sigmoid", "Sign", "Sin", "Sqrt", "Sub", "Tanh")
    },
    "AveragePool": lambda x, kernel_shape, pads, strides: functional.avg_pool2d(x, kernel_shape, strides),
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": lambda x, w, b, kernel_shape, pads, strides: functional.conv2d(_padded(x, pads), w, b, strides),
    "Elu": functional.elu,
    "Gemm": lambda x, w, b, **_: functional.linear(x, w, b),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "Max": torch.maximum,
    "MaxPool": _max_pool,
    "Min": torch.minimum,
    "ReduceMax": lambda x, **_: x.amax(1, keepdim=True),
    "ReduceMean": lambda x, **_: x.mean(1, keepdim=True),
    "ReduceSum": lambda x, **_: x.sum(1, keepdim=True),
    "Reshape": lambda x, shape: x.reshape(-1, *shape),
    "Selu": _selu,
    "Slice": lambda x, axes, starts, ends: x[:, starts[0] : ends[0]],
    "Softmax": lambda x, axis: x.softmax(axis),
    "Softplus": functional.softplus,
}


class Program(nn.Module):
    """Computes `result` from `given`, each with a batch axis in front."""

    def __init__(self, given: Sequence[PortableTensor], result: PortableTensor) -> None:
        super().__init__()
        self.given, self.result = [(source.number, source.shape) for source in given], result.number
        self.steps: list[tuple[int, str, list[int], list[str], dict[str, Any]]] = []
        for step in upstream([result], given):
            if step in given:
                continue
            weights = () if step.op == "Reshape" else step.weights
            names = [f"weight_{len(self.steps)}_{index}" for index in range(len(weights))]
            for name, array in zip(names, weights, strict=True):
                per_element = step.op not in ("Gemm", "Conv") and array.size > 1
                self.register_buffer(name, tensor(array.reshape(step.shape) if per_element else array))
            attributes = {"shape": step.shape} if step.op == "Reshape" else step.attributes
            self.steps.append((step.number, step.op, [source.number for source in step.inputs], names, attributes))

    @property
    def last_operator(self) -> str:
        return self.steps[-1][1] if self.steps else ""

    def forward(self, *inputs: Tensor) -> Tensor:
        values = {number: x.reshape(-1, *shape) for (number, shape), x in zip(self.given, inputs, strict=True)}
        for number, op, sources, names, attributes in self.steps:
            weights = [self.get_buffer(name) for name in names]
            values[number] = _OPERATORS[op](*(values[source] for source in sources), *weights, **attributes)
        return values[self.result].flatten(1)


def computable(result: PortableTensor, given: Sequence[PortableTensor]) -> bool:
    """Whether `result` depends on nothing but `given`."""
    return all(step.op != "Input" or step in given for step in upstream([result], given))
