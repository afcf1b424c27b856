"""Find the distribution behind a sampled action, and the scores behind a chosen index."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.lowering.gather import gather
from bridge.lowering.graph import POSITION_BITS, POSITION_MASK, PortableGraph, PortableTensor
from bridge.lowering.guards import upstream
from bridge.lowering.refusals import NoFormError
from bridge.lowering.selection import COPYING_OPERATORS, cells_before
from bridge.policy.constants import tensor as to_torch
from bridge.sources.onnx.lowered import LoweredGraph
from bridge.sources.onnx.program import TorchProgram, depends_only_on

# The smallest value whose logarithm is taken.
_TINY = 1e-37


@dataclass(frozen=True)
class GaussianSample:
    """A draw in the graph: `sample` is `mean + noise * exp(log_std)`."""

    mean: PortableTensor
    log_std: PortableTensor | Array
    sample: PortableTensor


@dataclass(frozen=True)
class _ScaledNoise:
    """`noise * constant_std * computed_std`. The last is None where the std does not depend on the observation."""

    noise: PortableTensor
    constant_std: Array
    computed_std: PortableTensor | None


def unknown_sampling() -> NoFormError:
    """The refusal of random numbers that are used in any other way."""
    return NoFormError(
        "samples in a way that is not a Gaussian or a categorical draw at the end of the network. Export the "
        "deterministic action or the distribution's parameters, or convert the checkpoint",
        "random-operator",
    )


def tensor_of(graph: PortableGraph, cells: Array) -> PortableTensor | None:
    """The tensor that holds all of `cells`, if one does."""
    numbers = cells >> POSITION_BITS
    if (numbers != numbers[0]).any():
        return None
    return graph.tensors[int(numbers[0])]


def is_random(lowered: LoweredGraph, tensor: PortableTensor) -> bool:
    """Whether `tensor` depends on random numbers."""
    return any(source in lowered.noise for source in upstream([tensor]))


def find_gaussian(lowered: LoweredGraph, action: PortableTensor) -> GaussianSample:
    """The Gaussian draw that `action` is a function of."""
    sample = _find_draw(lowered, action)
    mean, deviation = _inputs_with_random_last(lowered, sample)
    scaled = _split_scaled_noise(lowered, deviation, mean.size)
    drawn = scaled.noise.inputs[0] if scaled.noise.op == "Slice" else scaled.noise
    same_sizes = scaled.noise.size == mean.size == action.size
    if lowered.noise.get(drawn) != "normal" or not same_sizes or not depends_only_on(action, [sample]):
        raise unknown_sampling()

    constant_log_std = np.log(np.maximum(np.abs(scaled.constant_std), _TINY))
    if scaled.computed_std is None:
        return GaussianSample(mean, constant_log_std, sample)
    if scaled.computed_std.op == "Exp":
        log_std = scaled.computed_std.inputs[0]
    else:
        log_std = scaled.computed_std.apply("Abs").clip(low=_TINY).apply("Log")
    # One std may serve every action.
    log_std = gather(lowered.graph, np.broadcast_to(log_std.cells, mean.size)).flat()
    return GaussianSample(mean, log_std + constant_log_std, sample)


def _find_draw(lowered: LoweredGraph, action: PortableTensor) -> PortableTensor:
    """The first sum on the way to `action` of something that is not random and something that is."""
    for tensor in upstream([action]):
        if tensor.op == "Add" and sorted(is_random(lowered, source) for source in tensor.inputs) == [False, True]:
            return tensor
    raise unknown_sampling()


def _inputs_with_random_last(lowered: LoweredGraph, tensor: PortableTensor) -> list[PortableTensor]:
    """The inputs of `tensor`, each from before any Reshape."""
    sources = [source.inputs[0] if source.op == "Reshape" else source for source in tensor.inputs]
    return sorted(sources, key=lambda source: is_random(lowered, source))


def _split_scaled_noise(lowered: LoweredGraph, term: PortableTensor, size: int) -> _ScaledNoise:
    """Go back from `term`, of `size` values, through every multiplication of its noise."""
    constant_std = np.ones(size)
    computed_std: PortableTensor | None = None
    while term.op == "Mul":
        factors = [source for source in term.inputs if not is_random(lowered, source)]
        if term.size != size or len(term.inputs) - len(factors) > 1:
            raise unknown_sampling()
        if term.weights:
            constant_std = constant_std * np.broadcast_to(term.weights[0], term.sizes).ravel()
        for factor in factors:
            if factor.size not in (1, size):
                factor = gather(lowered.graph, np.broadcast_to(factor.cells.reshape(factor.sizes), term.sizes))
            elif factor.op == "Reshape":
                factor = factor.inputs[0]
            computed_std = factor if computed_std is None else computed_std.flat() * factor.flat()
        term = _inputs_with_random_last(lowered, term)[-1]
    return _ScaledNoise(term, constant_std, computed_std)


def find_logits(lowered: LoweredGraph, cells: Array, *, probabilities: bool) -> Array:
    """The cells of the raw scores with the same distribution as `cells`, which hold one branch.

    `probabilities` says that `cells` hold those, not logits. A logarithm of a probability runs out of range and loses
    the order of unlikely actions, which a mask can leave as the only ones. So this goes back through logarithms,
    normalization, floors and Gumbel noise.
    """
    while tensor := tensor_of(lowered.graph, cells):
        positions = cells & POSITION_MASK
        if tensor.op in COPYING_OPERATORS:
            cells = cells_before(tensor)[positions]
            continue
        earlier = _same_distribution_input(lowered, tensor, probabilities=probabilities)
        if earlier is None:
            break
        source, probabilities = earlier
        cells = source.cells[positions]
    if probabilities:
        return gather(lowered.graph, cells).clip(low=_TINY).apply("Log").cells
    return cells


def _same_distribution_input(
    lowered: LoweredGraph, tensor: PortableTensor, *, probabilities: bool
) -> tuple[PortableTensor, bool] | None:
    """An input of `tensor` that stands for the same distribution, and whether that input holds probabilities."""
    if probabilities:
        return _before_probabilities(tensor)
    return _before_logits(lowered, tensor)


def _before_probabilities(tensor: PortableTensor) -> tuple[PortableTensor, bool] | None:
    inputs = tensor.inputs
    if tensor.op == "Softmax":
        return inputs[0], False
    if tensor.op == "Clip" and tensor.attributes["min"] <= 1e-6 and tensor.attributes["max"] >= 0.999:
        return inputs[0], True
    if tensor.has_constant("Add") and np.abs(tensor.weights[0]).max() <= 1e-6:
        return inputs[0], True
    if tensor.op == "Div" and len(inputs) == 2 and inputs[1].size == 1 < inputs[0].size:
        return inputs[0], True  # Divided by their sum.
    return None


def _before_logits(lowered: LoweredGraph, tensor: PortableTensor) -> tuple[PortableTensor, bool] | None:
    op, inputs = tensor.op, tensor.inputs
    if op == "Log":
        return inputs[0], True
    if op == "Clip" and tensor.attributes["min"] <= -1e37 and tensor.attributes["max"] >= 1e37:
        return inputs[0], False
    if op not in ("Add", "Sub", "Div") or len(inputs) != 2:
        return None
    orders = [inputs]
    if op == "Add":
        orders.append(inputs[::-1])
    for scores, other in orders:
        if op != "Div" and other.size == 1 < scores.size:
            return scores, False  # All are shifted alike.
        if _is_gumbel(lowered, other, op):
            return scores, op == "Div"  # torch samples by dividing probabilities by exponential noise.
    return None


def _is_gumbel(lowered: LoweredGraph, noise: PortableTensor, op: str) -> bool:
    """Whether `op` with `noise` makes ArgMax a fair draw. Graphs build Gumbel noise in many ways, so it is sampled."""
    sources = [source for source in upstream([noise]) if source in lowered.noise]
    if not sources or not depends_only_on(noise, sources):
        return False
    random = np.random.default_rng(0)
    generators: dict[str, Callable[..., Array]] = {
        "normal": random.standard_normal,
        "uniform": random.random,
        "exponential": random.standard_exponential,
    }
    rows = max(20_000 // noise.size, 1)
    draws = [to_torch(generators[lowered.noise[source]]((rows, source.size))) for source in sources]
    added = TorchProgram(sources, noise)(*draws).numpy()
    if op == "Sub":
        added = -added
    elif op == "Div":
        added = -np.log(added)
    # The quantiles must be those of a Gumbel distribution, up to a shift.
    shares = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    gumbel_quantiles = -np.log(-np.log(shares))
    return bool(np.ptp(np.quantile(added, shares) - gumbel_quantiles) < 0.1)


def find_argmax_cells(graph: PortableGraph, cells: Array) -> Array:
    """`cells`, with each chosen index taken from before any joining, or clipping that cannot change it."""
    found = cells.copy()
    for place, cell in enumerate(cells):
        low, high = -np.inf, np.inf
        tensor = graph.tensors[cell >> POSITION_BITS]
        while tensor.op in ("Clip", *COPYING_OPERATORS):
            low = max(low, tensor.attributes.get("min", low))
            high = min(high, tensor.attributes.get("max", high))
            cell = cells_before(tensor)[cell & POSITION_MASK]
            tensor = graph.tensors[cell >> POSITION_BITS]
        if tensor in graph.argmax_scores and low <= 0 and high >= graph.argmax_scores[tensor].size - 1:
            found[place] = cell
    return found


def scores_behind_one_hot(graph: PortableGraph, cells: Array) -> PortableTensor | None:
    """The scores whose best `cells` mark with a one, if that is how they were made."""
    tensor = tensor_of(graph, cells)
    if tensor is None:
        return None
    sources = upstream([tensor])
    candidates = [graph.argmax_scores[source] for source in sources if source in graph.argmax_scores]
    if not candidates:
        candidates = [source.inputs[0] for source in sources if source.op == "ReduceMax"][-1:]
    if len(candidates) == 1 and candidates[0].size == len(cells) > 1:
        return candidates[0]
    return None


def is_distribution(tensor: PortableTensor) -> bool:
    """Whether `tensor` is a softmax, perhaps renormalized after masking, or the logarithm of one."""
    if tensor.op == "Sub" and len(tensor.inputs) == 2 and tensor.inputs[1].op == "Log":
        return tensor.inputs[1].inputs[0].op == "ReduceSum" and tensor.inputs[1].size == 1
    while tensor.op in ("Log", "Div") or tensor.has_constant("Add"):
        tensor = tensor.inputs[0]
    return tensor.op == "Softmax" and tensor.size == tensor.shape[-1]
