"""A part of a lowered graph as a torch module, so that the builder can wrap it like any other network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from bridge.lowering.graph import PortableTensor
from bridge.lowering.guards import upstream
from bridge.policy.constants import tensor


def _pad(x: torch.Tensor, pads: Sequence[int], mode: str = "constant") -> torch.Tensor:
    if not any(pads):
        return x
    top, left, bottom, right = pads
    return functional.pad(x, (left, right, top, bottom), mode)


def _conv(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, **attributes: Any) -> torch.Tensor:
    padded = _pad(x, attributes["pads"])
    return functional.conv2d(padded, weight, bias, attributes["strides"], groups=attributes.get("group", 1))


def _max_pool(x: torch.Tensor, kernel_shape: Sequence[int], pads: Sequence[int], strides: Sequence[int]) -> Any:
    if len(set(pads)) == 1 and pads[0] <= kernel_shape[0] // 2:
        return functional.max_pool2d(x, kernel_shape[0], strides[0], pads[0])
    # A window that overlaps the padding already holds the edge, so repeating the edge changes no maximum.
    return functional.max_pool2d(_pad(x, pads, "replicate"), kernel_shape[0], strides[0])


def _selu(x: torch.Tensor, alpha: float, gamma: float) -> torch.Tensor:
    if abs(alpha - 1.6732632) < 1e-6 and abs(gamma - 1.0507010) < 1e-6:
        return functional.selu(x)
    return functional.elu(x, alpha) * gamma


# Each takes a node's inputs, then its weights, and its attributes by name.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "AveragePool": lambda x, kernel_shape, pads, strides: functional.avg_pool2d(x, kernel_shape, strides),
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "Cos": torch.cos,
    "Div": torch.div,
    "Elu": functional.elu,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Gather": lambda x, indices, axis: x.index_select(axis, indices),
    "Gemm": lambda x, w, b, **_: functional.linear(x, w, b),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "Log": torch.log,
    "MatMul": torch.matmul,
    "Max": torch.maximum,
    "MaxPool": _max_pool,
    "Min": torch.minimum,
    "Mul": torch.mul,
    "Reciprocal": torch.reciprocal,
    "ReduceMax": lambda x, axes, **_: x.amax(axes, keepdim=True),
    "ReduceMean": lambda x, axes, **_: x.mean(axes, keepdim=True),
    "ReduceSum": lambda x, axes, **_: x.sum(axes, keepdim=True),
    "Relu": torch.relu,
    "Reshape": lambda x, shape: x.reshape(-1, *shape),
    "Selu": _selu,
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Slice": lambda x, axes, starts, ends: x.narrow(axes[0], starts[0], ends[0] - starts[0]),
    "Softmax": lambda x, axis: x.softmax(axis),
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Upsample": lambda x, shape: functional.interpolate(x, shape[1:], mode="nearest-exact"),
}


@dataclass(frozen=True)
class _ProgramNode:
    """One operator. `output` and `inputs` are the numbers of tensors, and `weights` the names of buffers."""

    op: str
    output: int
    inputs: list[int]
    weights: list[str]
    attributes: dict[str, Any]


class TorchProgram(nn.Module):
    """Computes `result`, as [batch, size], from one [batch, ...] tensor for each of `inputs`."""

    def __init__(self, inputs: Sequence[PortableTensor], result: PortableTensor) -> None:
        super().__init__()
        self.input_shapes = [(one.number, one.shape) for one in inputs]
        self.result = result.number
        self.nodes: list[_ProgramNode] = []
        for one in upstream([result], inputs):
            if one not in inputs:
                self.nodes.append(self._node(one))

    def _node(self, result: PortableTensor) -> _ProgramNode:
        inputs = [one.number for one in result.inputs]
        if result.op in ("Reshape", "Upsample"):
            return _ProgramNode(result.op, result.number, inputs, [], {"shape": result.shape})
        names = []
        for index, array in enumerate(result.weights):
            name = f"weight_{len(self.nodes)}_{index}"
            self.register_buffer(name, torch.tensor(array) if result.op == "Gather" else tensor(array))
            names.append(name)
        return _ProgramNode(result.op, result.number, inputs, names, result.attributes)

    @property
    def last_operator(self) -> str:
        """The operator that gives the result, or "" if that is an input."""
        return self.nodes[-1].op if self.nodes else ""

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        values = {}
        for (number, shape), x in zip(self.input_shapes, inputs, strict=True):
            values[number] = x.reshape(-1, *shape)
        for node in self.nodes:
            arguments = [values[number] for number in node.inputs]
            arguments += [self.get_buffer(name) for name in node.weights]
            values[node.output] = _OPERATORS[node.op](*arguments, **node.attributes)
        return values[self.result].reshape(len(inputs[0]), -1)


def depends_only_on(result: PortableTensor, inputs: Sequence[PortableTensor]) -> bool:
    """Whether a `TorchProgram` can compute `result` from `inputs`."""
    return all(one.op != "Input" or one in inputs for one in upstream([result], inputs))
