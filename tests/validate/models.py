"""Small ML-Agents models whose actions can be worked out by hand."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bridge import contract
from bridge.behavior import Behavior, Sensor

BALL = Behavior((Sensor((8,)),), continuous=2)
# Level the platform, and tilt it against the ball's position and speed.
BALANCING = np.array([[-8, 0], [0, -8], [0.5, 0], [0, 0], [0, -0.5], [0.7, 0], [0, 0], [0, -0.7]])


class Graph:
    def __init__(self):
        self.nodes, self.weights = [], []

    def weight(self, value, name=None, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name or f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, kind, *inputs, name=None, **attributes):
        names = [each if isinstance(each, str) else self.weight(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [name or f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def save(self, path, inputs, outputs, constants):
        def declared(name, shape):
            dtype = TensorProto.INT64 if name.endswith(contract.DISCRETE) else TensorProto.FLOAT
            return helper.make_tensor_value_info(name, dtype, shape)

        for name, value in constants.items():
            self.op("Identity", value, name=name)
        graph = helper.make_graph(
            self.nodes,
            "test",
            [declared(name, ["batch", *shape]) for name, shape in inputs.items()],
            [declared(name, None) for name in (*outputs, *constants)],
            self.weights,
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=4), path)
        return path


def linear_model(
    path: Path, behavior, weights=None, *, bias=0.0, std=0.0, clip=None, counting=False, masked=True, own_noise=False
):
    """All sensors, flattened and joined, times `weights` give the continuous actions and then the logits.

    With `counting`, the number of the agent's decisions so far, which is kept in memory, is added to the former.
    """
    graph, continuous, branches = Graph(), behavior.continuous, behavior.branches
    if weights is None:
        weights = np.zeros((sum(sensor.size for sensor in behavior.sensors), continuous + sum(branches)))
    flat = [graph.op("Flatten", contract.observation(index)) for index in range(len(behavior.sensors))]
    scores = graph.op("Add", graph.op("MatMul", graph.op("Concat", *flat, axis=1), weights), bias)
    if continuous:
        mean = graph.op("Slice", scores, axes=[1], starts=[0], ends=[continuous])
        if counting:
            mean = graph.op("Add", mean, graph.op("Flatten", contract.RECURRENT_IN))
            graph.op("Add", contract.RECURRENT_IN, 1.0, name=contract.RECURRENT_OUT)
        noise = graph.op("RandomNormalLike", mean) if own_noise else contract.EPSILON
        sample = graph.op("Add", mean, graph.op("Mul", noise, std))
        limits = {"min": float(clip[0]), "max": float(clip[1])} if clip else {}
        for name, value in ((contract.CONTINUOUS, sample), (contract.DETERMINISTIC_CONTINUOUS, mean)):
            graph.op("Clip" if clip else "Identity", value, name=name, **limits)
    if branches:
        logits = graph.op("Slice", scores, axes=[1], starts=[continuous], ends=[continuous + sum(branches)])
        penalty = graph.op("Mul", graph.op("Sub", contract.ACTION_MASKS, 1.0), 1e6 * masked)
        logits, ends = graph.op("Add", logits, penalty), np.cumsum(branches).tolist()
        parts = [
            graph.op("Slice", logits, axes=[1], starts=[e - n], ends=[e]) for e, n in zip(ends, branches, strict=True)
        ]
        for name in (contract.DISCRETE, contract.DETERMINISTIC_DISCRETE):
            graph.op("Concat", *(graph.op("ArgMax", part, axis=1) for part in parts), axis=1, name=name)
    memory = int(counting)
    inputs = contract.input_shapes(behavior, memory, 0 if own_noise else continuous)
    return graph.save(path, inputs, contract.output_shapes(behavior, memory), contract.constants(behavior, memory))


def balancing_model(path: Path):
    return linear_model(path, BALL, BALANCING, std=0.1, clip=(-1, 1))


def codes(result):
    return [finding.code for finding in result.findings]
