"""Seeded damage to a graph's structure."""

import random

import onnx
from onnx import helper

OPERATORS = ["Add", "Mul", "Sub", "Max", "Sigmoid", "Softplus", "Relu", "Identity", "Concat", "Slice", "Conv", "Gemm"]
ATTRIBUTES = ["axis", "axes", "keepdims", "pads", "strides", "kernel_shape", "perm", "starts", "to", "group", "value"]
VALUES = [0, 1, -1, 99, 0.5, "text", [0], [1], [-7, 3], [0, 2, 1], [0, 0]]


def _damage(graph, rng):
    node, other = rng.choice(graph.node), rng.choice(graph.node)
    kind = rng.randrange(8)
    if kind == 0:
        node.op_type = rng.choice(OPERATORS)
    elif kind == 1 and node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice([*other.output, *other.input, "", "missing"])
    elif kind == 2:
        node.input.reverse()
    elif kind == 3:
        del node.input[-1:]
    elif kind == 4:
        del node.attribute[:1]
    elif kind == 5:
        node.attribute.append(helper.make_attribute(rng.choice(ATTRIBUTES), rng.choice(VALUES)))
    elif kind == 6 and node.attribute:
        attribute = rng.choice(node.attribute)
        attribute.CopyFrom(helper.make_attribute(attribute.name, rng.choice(VALUES)))
    elif graph.initializer:
        rng.choice(graph.initializer).data_type = rng.choice([0, 1, 7, 8, 10])


def mutants(model, count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        mutant = onnx.ModelProto()
        mutant.CopyFrom(model)
        _damage(mutant.graph, rng)
        yield mutant
