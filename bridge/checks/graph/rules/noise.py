"""Random operators. The contract's `epsilon` input has none of these faults."""

from bridge import contract
from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.rule import Places, rule
from bridge.checks.graph.rules.outputs import duplicates
from bridge.onnx_graph import Node
from bridge.runtimes.operators import RANDOM

USE_EPSILON = "Take the noise from an input named `epsilon`, as `mlagents-bridge convert` does"
# Barracuda 3's generator has settled after this many normal values.
WARM_UP = 8


def _skips_warm_up(graph: GraphAnalysis, reader: Node) -> bool:
    return reader.op == "Slice" and max(graph.integers(reader, "starts", 1) or [0]) >= WARM_UP


@rule(
    "frozen-noise",
    "A random node whose input is constant or built from a Shape (zeros_like, an expanded std) is sampled once at "
    "import, so every agent gets the same value for ever",
    USE_EPSILON,
)
def frozen_noise(graph: GraphAnalysis) -> Places:
    sources = {node.output for node in graph.find(*RANDOM) if not node.inputs}
    at_each_step = graph.observed | graph.downstream(sources, through=lambda node: node.op != "Shape")
    for node in graph.find(*RANDOM):
        if node.inputs and node.input(0) not in at_each_step:
            yield node


@rule(
    "biased-uniform-noise",
    "Uniform noise is far from uniform on the default (Burst) device, so some actions are never sampled",
    USE_EPSILON,
)
def biased_uniform_noise(graph: GraphAnalysis) -> Places:
    return graph.find("RandomUniform", "RandomUniformLike")


@rule(
    "biased-normal-noise",
    "On the default (Burst) device the first few normal values are biased and correlated from step to step, so the "
    "first agent explores differently from training. Unity's own models share this, and deterministic actions are "
    "not affected",
    USE_EPSILON,
    severity="warning",
)
def biased_normal_noise(graph: GraphAnalysis) -> Places:
    for node in graph.find("RandomNormal", "RandomNormalLike"):
        all_skip_warm_up = all(_skips_warm_up(graph, user) for user in graph.real_consumers(node.output))
        if node.output in graph.outputs or not all_skip_warm_up:
            yield node


@rule(
    "noise-merged",
    "Two random nodes with the same input and no seed become one, so both silently draw the same values",
    USE_EPSILON,
)
def noise_merged(graph: GraphAnalysis) -> Places:
    unseeded = [node for node in graph.find(*RANDOM) if "seed" not in node.attrs]
    if len(unseeded) < 2:
        return
    repeats = duplicates(graph, random_too=True)
    drawn = set()
    for node in unseeded:
        # Unity's trainer sampled a second time for the old `action` output. Only one of the two is ever read.
        outputs_reached = graph.downstream([node.output]).intersection(graph.outputs)
        for_old_output = outputs_reached == {contract.LEGACY_ACTION}
        draw = (repeats.get(node.output, node), for_old_output)
        if draw in drawn:
            yield node
        drawn.add(draw)


@rule(
    "shared-noise",
    "This random node has no batch axis, so all agents that decide together get the same draw",
    USE_EPSILON,
    severity="warning",
    universal=True,
)
def shared_noise(graph: GraphAnalysis) -> Places:
    for node in graph.find(*RANDOM):
        if not node.inputs or graph.is_constant(node.input(0)):
            yield node


@rule(
    "sampled-probabilities",
    "Multinomial takes logits but is given probabilities, so it samples almost evenly and can pick a masked action",
    "Feed it the logits, or the Log of the probabilities",
    severity="warning",
    universal=True,
)
def sampled_probabilities(graph: GraphAnalysis) -> Places:
    for node in graph.find("Multinomial"):
        if graph.real_producer(node.input(0)).op == "Softmax":
            yield node
