"""Small ML-Agents models, written node by node, that a test can break in one place."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bridge.behavior import Behavior, Sensor

AGENT = Behavior((Sensor((6,)),), continuous=2, branches=(2, 3))


def floats(values):
    return np.array(values, np.float32)


def weights(rows, columns, seed=0):
    return floats(np.random.default_rng([seed, rows, columns]).normal(size=(rows, columns)))


@dataclass
class Sketch:
    """`tensors` maps a name to an array, or to (operator, operands, attributes); an operand is a name or an array."""

    inputs: dict[str, list[Any]] = field(default_factory=dict)
    tensors: dict[str, Any] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    dtypes: dict[str, int] = field(default_factory=dict)
    producer: str = "test"

    def set(self, name, operator, *operands, **attributes):
        self.tensors[name] = (operator, operands, attributes) if isinstance(operator, str) else operator
        return self

    def output(self, name, *definition, dtype=None, **attributes):
        if name not in self.outputs:
            self.outputs.append(name)
        if dtype:
            self.dtypes[name] = dtype
        return self.set(name, *definition, **attributes)

    def input(self, name, *dims, dtype=onnx.TensorProto.FLOAT):
        self.inputs[name], self.dtypes[name] = list(dims), dtype
        return self

    def drop(self, *names):
        self.outputs = [name for name in self.outputs if name not in names]
        self.inputs = {name: dims for name, dims in self.inputs.items() if name not in names}
        return self

    def model(self, rename=None, unlisted=()):
        graph, done = onnx.GraphProto(name="sketch"), set(self.inputs)

        def spell(name):
            return (rename or {}).get(name, name)

        def add(name):
            if name in done or name not in self.tensors:
                return
            done.add(name)
            if not isinstance(self.tensors[name], tuple):
                graph.initializer.append(numpy_helper.from_array(self.tensors[name], spell(name)))
                return
            operator, operands, attributes = self.tensors[name]
            names = [item if isinstance(item, str) else f"{name}.{i}" for i, item in enumerate(operands)]
            for operand, item in zip(names, operands, strict=True):
                if not isinstance(item, str):
                    self.tensors[operand] = item
                add(operand)
            graph.node.append(helper.make_node(operator, [*map(spell, names)], [spell(name)], **attributes))

        for name, dims in self.inputs.items():
            graph.input.append(helper.make_tensor_value_info(spell(name), self.dtypes[name], dims))
        for name in self.outputs:
            add(name)
            if name not in unlisted:
                dtype = self.dtypes.get(name, onnx.TensorProto.FLOAT)
                graph.output.append(helper.make_tensor_value_info(spell(name), dtype, None))
        opsets = [helper.make_opsetid("", 9)]
        return helper.make_model(graph, ir_version=7, opset_imports=opsets, producer_name=self.producer)

    def save(self, path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(onnx.shape_inference.infer_shapes(self.model()).SerializeToString())
        return path


def _slice(start, end):
    return {"axes": [1], "starts": [start], "ends": [end]}


def sound(memory=True):
    """A format 3 model for AGENT, with noise from `epsilon`, masks over negative logits, and a memory of 4."""
    sketch = Sketch().input("obs_0", "batch", 6).input("action_masks", "batch", 5).input("epsilon", "batch", 2)
    sketch.set("seen", "Identity", "obs_0").set("features", "MatMul", "seen", weights(6, 4))
    sketch.set("hidden", "Tanh", "features")
    if memory:
        sketch.input("recurrent_in", "batch", 1, 4).set("state", "Reshape", "recurrent_in", np.array([-1, 4]))
        sketch.set("summed", "Add", "features", "state").set("hidden", "Tanh", "summed")
        sketch.output("recurrent_out", "Reshape", "hidden", np.array([-1, 1, 4]))
    sketch.set("mean", "MatMul", "hidden", weights(4, 2))
    sketch.output("continuous_actions", "Add", "mean", "epsilon")
    sketch.output("deterministic_continuous_actions", "Tanh", "mean")
    sketch.set("logits", "Gemm", "hidden", weights(4, 5), floats([-20] * 5))
    sketch.set("kept", "Mul", "logits", "action_masks").set("off", "Add", "action_masks", floats(-1))
    sketch.set("penalty", "Mul", "off", floats(1e30)).set("scores", "Add", "kept", "penalty")
    for name, (start, end) in {"first": (0, 2), "second": (2, 5)}.items():
        sketch.set(f"{name}_scores", "Slice", "scores", **_slice(start, end))
        sketch.set(name, "ArgMax", f"{name}_scores", axis=1, keepdims=1)
        # Sentis 2.1.0 cannot import two outputs that hold the same tensor.
        sketch.set(f"{name}_guarded", "Max", f"{name}_scores", floats(-3e38))
        sketch.set(f"{name}_again", "ArgMax", f"{name}_guarded", axis=1, keepdims=1)
    indices = {"axis": 1, "dtype": onnx.TensorProto.INT64}
    sketch.output("discrete_actions", "Concat", "first", "second", **indices)
    sketch.output("deterministic_discrete_actions", "Concat", "first_again", "second_again", **indices)
    sketch.output("version_number", floats([3])).output("memory_size", floats([4 * memory]))
    sketch.output("continuous_action_output_shape", floats([2]))
    return sketch.output("discrete_action_output_shape", floats([[2, 3]]))


def one_branch():
    """`sound`, with only its first branch."""
    sketch = sound().input("action_masks", "batch", 2).output("discrete_action_output_shape", floats([[2]]))
    sketch.set("logits", "Gemm", "hidden", weights(4, 2), floats([-20] * 2))
    return sketch.set("discrete_actions", "Identity", "first").set(
        "deterministic_discrete_actions", "Identity", "first"
    )


def with_random_operators():
    """`sound`, sampling as Unity's trainer does."""
    sketch = sound().drop("epsilon").set("epsilon", "RandomNormalLike", "mean")
    for name in ("first", "second"):
        sketch.set(f"{name}_drawn", "Multinomial", f"{name}_scores", dtype=onnx.TensorProto.INT64)
    return sketch.set("discrete_actions", "Concat", "first_drawn", "second_drawn", axis=1)


def echo(*row):
    """A format 3 model whose continuous actions are its one input, flattened."""
    size = int(np.prod(row))
    sketch = Sketch().input("obs_0", "batch", *row).set("seen", "Identity", "obs_0")
    sketch.output("continuous_actions", "Reshape", "seen", np.array([-1, size]))
    sketch.output("deterministic_continuous_actions", "Reshape", "seen", np.array([-1, size]))
    sketch.output("version_number", floats([3])).output("memory_size", floats([0]))
    return sketch.output("continuous_action_output_shape", floats([size]))


def legacy():
    """A format 2 model from PyTorch, with the branches 2 and 3, whose logits are its five observations."""
    sketch = Sketch().input("vector_observation", "batch", 5).input("action_masks", "batch", 5)
    sketch.set("off", "Add", "action_masks", floats(-1)).set("penalty", "Mul", "off", floats(1e8))
    sketch.set("scores", "Add", "vector_observation", "penalty")
    for name, (start, end) in {"first": (0, 2), "second": (2, 5)}.items():
        sketch.set(f"{name}_scores", "Slice", "scores", **_slice(start, end)).set(name, "LogSoftmax", f"{name}_scores")
    sketch.output("discrete_actions", "Concat", "first", "second", axis=1)
    sketch.output("version_number", floats([2])).output("memory_size", floats([0]))
    return sketch.output("discrete_action_output_shape", floats([5]))


def tensorflow(sketch, *, continuous, size, memory=0):
    """The model as the TensorFlow trainer wrote it, given a sketch whose output is `action`."""
    constants = {"version_number": 2, "memory_size": memory}
    constants |= {"is_continuous_control": int(continuous), "action_output_shape": size}
    rename = {name: f"{name}:0" for name in (*sketch.inputs, *sketch.outputs) if name not in constants}
    for name, value in constants.items():
        sketch.output(name, np.full((1, 1, 1, 1), value, np.int32))
    sketch.producer = "tf2onnx"
    return sketch.model(rename, unlisted=constants)


def legacy_tensorflow():
    sketch = legacy().drop("discrete_actions", "discrete_action_output_shape")
    return tensorflow(sketch.output("action", "Identity", "discrete_actions"), continuous=False, size=5)
