"""Find the distribution behind a sampled action, and the scores behind a chosen index."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.lowering.gather import gather
from bridge.lowering.graph import POSITION_BITS, POSITION_MASK, NoFormError, PortableGraph, PortableTensor
from bridge.lowering.guards import upstream
from bridge.policy.layers import tensor as tensor_from
from bridge.sources.onnx.program import Program, computable
from bridge.sources.onnx.reading import Reading


@dataclass(frozen=True)
class Gaussian:
    """`sample` is `mean + noise * exp(log_std)`."""

    mean: PortableTensor
    log_std: PortableTensor | Array
    sample: PortableTensor


def unknown_sampling() -> NoFormError:
    return NoFormError(
        "samples in a way that is not a Gaussian or a categorical draw at the end of the network. Export the "
        "deterministic action or the distribution's parameters, or convert the checkpoint",
        "random-operator",
    )


def tensor_of(graph: PortableGraph, cells: Array) -> PortableTensor | None:
    """The tensor that holds all of `cells`, if one does."""
    numbers = cells >> POSITION_BITS
    return graph.tensors[numbers[0]] if (numbers == numbers[0]).all() else None


def is_random(reading: Reading, tensor: PortableTensor) -> bool:
    return any(step in reading.noise for step in upstream([tensor]))


def gaussian(reading: Reading, action: PortableTensor) -> Gaussian:
    """The draw that `action` is a function of."""
    for sample in upstream([action]):
        if sample.op == "Add" and sorted(is_random(reading, source) for source in sample.inputs) == [False, True]:
            break
    else:
        raise unknown_sampling()
    mean, term = sorted(sample.inputs, key=lambda source: is_random(reading, source))
    constant, computed = np.ones(mean.size), None
    while term.op == "Mul":
        constant = constant * term.weights[0] if term.weights else constant
        *factors, term = sorted(term.inputs, key=lambda source: is_random(reading, source))
        for factor in factors:
            computed = factor if computed is None else computed * factor
    noise = term.inputs[0] if term.op == "Slice" else term
    sized = term.size == mean.size == action.size
    if reading.noise.get(noise) != "normal" or not sized or not computable(action, [sample]):
        raise unknown_sampling()
    offset = np.log(np.maximum(np.abs(constant), 1e-37))
    if computed is None:
        return Gaussian(mean, offset, sample)
    log_std = computed.inputs[0] if computed.op == "Exp" else computed.apply("Abs").clip(low=1e-37).apply("Log")
    return Gaussian(mean, log_std + offset, sample)


def logits(reading: Reading, cells: Array, probabilities: bool = False) -> Array:
    """The cells of the plainest scores with the same distribution as `cells`, which hold one branch.

    A logarithm of a probability runs out of range and loses the order of unlikely actions, which a mask can leave as
    the only ones. So this goes back through logarithms, normalization, floors and Gumbel noise to the raw scores.
    """
    while tensor := tensor_of(reading.graph, cells):
        positions, op = cells & POSITION_MASK, tensor.op
        if op in ("Slice", "Concat"):
            start = tensor.attributes.get("starts", [0])[0]
            cells = np.concatenate([source.cells for source in tensor.inputs])[start + positions]
            continue
        if not (step := _step_back(reading, tensor, probabilities)):
            break
        cells, probabilities = step[0].cells[positions], step[1]
    return gather(reading.graph, cells).clip(low=1e-37).apply("Log").cells if probabilities else cells


def _step_back(reading: Reading, tensor: PortableTensor, probabilities: bool) -> tuple[PortableTensor, bool] | None:
    """An input of `tensor` that stands for the same distribution, and whether it holds probabilities."""
    op, inputs = tensor.op, tensor.inputs
    if op == ("Softmax" if probabilities else "Log"):
        return inputs[0], not probabilities
    if op == "Clip":
        lowest = 1e-6 if probabilities else -1e37
        harmless = tensor.attributes["min"] <= lowest and tensor.attributes["max"] >= (0.999 if probabilities else 1e37)
        return (inputs[0], probabilities) if harmless else None
    if probabilities and tensor.has_constant("Add") and np.abs(tensor.weights[0]).max() <= 1e-6:
        return inputs[0], True
    if op not in ("Add", "Sub", "Div") or len(inputs) != 2:
        return None
    for scores, other in (inputs, inputs[::-1]) if op == "Add" else (inputs,):
        if other.size == 1 < scores.size and (op == "Div") == probabilities:
            return scores, probabilities
        if not probabilities and _is_gumbel(reading, other, op):
            return scores, op == "Div"
    return None


def _is_gumbel(reading: Reading, noise: PortableTensor, op: str) -> bool:
    """Whether `op` with `noise` makes ArgMax a fair draw. Graphs build Gumbel noise in many ways, so it is sampled."""
    sources = [step for step in upstream([noise]) if step in reading.noise]
    if not sources or not computable(noise, sources):
        return False
    random = np.random.default_rng(0)
    draws: dict[str, Callable[..., Array]] = {
        "normal": random.standard_normal,
        "uniform": random.random,
        "exponential": random.standard_exponential,
    }
    given = [draws[reading.noise[source]]((max(20_000 // noise.size, 1), source.size)) for source in sources]
    values = Program(sources, noise)(*map(tensor_from, given)).numpy()
    added = values if op == "Add" else -values if op == "Sub" else -np.log(values)
    shares = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    return bool(np.ptp(np.quantile(added, shares) + np.log(-np.log(shares))) < 0.1)


def plain_indices(graph: PortableGraph, cells: Array) -> Array:
    """`cells`, with each chosen index taken from before any joining, or clipping that cannot change it."""
    plain = cells.copy()
    for at, cell in enumerate(cells):
        low, high = -np.inf, np.inf
        while (tensor := graph.tensors[cell >> POSITION_BITS]).op in ("Clip", "Concat", "Slice"):
            low, high = max(low, tensor.attributes.get("min", low)), min(high, tensor.attributes.get("max", high))
            start = tensor.attributes.get("starts", [0])[0]
            cell = np.concatenate([source.cells for source in tensor.inputs])[start + (cell & POSITION_MASK)]
        if tensor in graph.argmax_scores and low <= 0 and high >= graph.argmax_scores[tensor].size - 1:
            plain[at] = cell
    return plain


def behind_one_hot(graph: PortableGraph, cells: Array) -> PortableTensor | None:
    """The scores whose winner `cells` mark with a one, if that is how they were made."""
    tensor = tensor_of(graph, cells)
    steps = upstream([tensor]) if tensor else []
    candidates = [graph.argmax_scores[step] for step in steps if step in graph.argmax_scores]
    candidates = candidates or [step.inputs[0] for step in steps if step.op == "ReduceMax"][-1:]
    return candidates[0] if len(candidates) == 1 and candidates[0].size == len(cells) > 1 else None


def is_distribution(tensor: PortableTensor) -> bool:
    """Whether `tensor` is a softmax, perhaps renormalized after masking, or the logarithm of one."""
    if tensor.op == "Sub" and len(tensor.inputs) == 2 and tensor.inputs[1].op == "Log":
        return tensor.inputs[1].inputs[0].op == "ReduceSum"
    while tensor.op in ("Log", "Div") or tensor.has_constant("Add"):
        tensor = tensor.inputs[0]
    return tensor.op == "Softmax"
