"""Loading saved weights into a module that the user's code has built."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.flat import EXTRA_STATE
from bridge.errors import InputError
from bridge.messages import listing
from bridge.policy.weights import Weights
from bridge.sources.user_code.failures import call_user_code
from bridge.sources.user_code.modules import COMPILE_WRAPPER, prepare_for_inference, strip_compile_prefix, unwrap

# torch.compile and DataParallel add these to a name, at any depth.
_WRAPPERS = (COMPILE_WRAPPER, "module")


@dataclass(frozen=True)
class WeightDifferences:
    """How a module's weights differ from those in a file. False if they fit exactly."""

    missing: list[str]
    unexpected: list[str]
    other_shape: list[str]

    def __bool__(self) -> bool:
        return bool(self.missing or self.unexpected or self.other_shape)

    def __str__(self) -> str:
        sentences = []
        if self.missing:
            sentences.append(f"Missing from the file: {listing(self.missing)}.")
        if self.unexpected:
            sentences.append(f"Unexpected in the file: {listing(self.unexpected)}.")
        if self.other_shape:
            sentences.append(f"Of another shape: {listing(self.other_shape, 3)}.")
        return " ".join(sentences)


def fill(module: Any, weights: Weights, reference: str, *, optional: tuple[str, ...] = ()) -> nn.Module:
    """The module that the code named by `reference` has built, holding exactly `weights` and prepared for inference.

    Weights whose names start with one of `optional` may be on one side only, or differ in shape.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} gave a {type(module).__name__}, not a torch module. Name your class.")
    prepared = prepare_for_inference(unwrap(module))
    wanted = expected_weights(prepared)
    values = {strip_compile_prefix(name): weights.arrays[weights.prefix + name] for name in weights.names}
    for name in [*wanted, *values]:
        fits = name in wanted and name in values and _has_shape(wanted[name], values[name])
        if name.startswith(optional) and not fits:
            wanted.pop(name, None)
            values.pop(name, None)
    names = by_plain_name({name: name for name in values})
    if differences := compare_weights(wanted, names, values):
        raise InputError(
            f"{reference} does not fit the weights in {weights.label}. {differences} Name the class that was trained, "
            "with the same arguments.",
            code="weights-mismatch",
        )
    load_weights(prepared, {name: values[names[plain_name(name)]] for name in wanted})
    check_finite(prepared, weights.label)
    weights.taken.update(weights.prefix + name for name in weights.names if strip_compile_prefix(name) in values)
    return prepared


def plain_name(name: str) -> str:
    """A weight's name without what torch.compile and DataParallel add to it."""
    return ".".join(part for part in name.split(".") if part and part not in _WRAPPERS)


def by_plain_name(full_names: Mapping[str, str]) -> dict[str, str]:
    """The same mapping from short names to full ones, with each short name made plain."""
    found: dict[str, str] = {}
    for name, full_name in full_names.items():
        if plain_name(name) in found:
            # Two names that differ only in a wrapper both stay, so that one of them shows as unexpected.
            found[full_name] = full_name
        else:
            found[plain_name(name)] = full_name
    return found


def expected_weights(module: nn.Module) -> dict[str, Any]:
    """The entries of the state dict that a file must hold. A TensorDict's batch size and device are no weights."""
    expected = {}
    for name, value in module.state_dict(keep_vars=True).items():
        is_weight = isinstance(value, Tensor) and (nn.parameter.is_lazy(value) or value.numel() > 0)
        if is_weight or name.endswith(EXTRA_STATE):
            expected[name] = value
    return expected


def compare_weights(
    wanted: Mapping[str, Any], names: Mapping[str, str], values: Mapping[str, Any]
) -> WeightDifferences:
    """Compare `expected_weights` with a file's `values`. `names` maps plain names to keys of `values`."""
    missing, other_shape = [], []
    for name, tensor in wanted.items():
        if plain_name(name) not in names:
            missing.append(name)
            continue
        saved = values[names[plain_name(name)]]
        if not _has_shape(tensor, saved):
            other_shape.append(f"{name} is {list(tensor.shape)} but was saved as {list(np.shape(saved))}")
    own = {plain_name(name) for name in wanted}
    unexpected = [full for name, full in names.items() if name not in own and np.size(values[full])]
    return WeightDifferences(missing, unexpected, other_shape)


def load_weights(module: nn.Module, values: Mapping[str, Any]) -> None:
    """Load arrays by the module's own names. Its other weights stay as they are."""
    state = module.state_dict(keep_vars=True)
    for name, value in values.items():
        if nn.parameter.is_lazy(state[name]):
            state[name].materialize(value.shape)
        state[name] = _as_tensors(value)
    call_user_code(module.load_state_dict, dict(state))


def check_finite(module: nn.Module, label: str) -> None:
    """Refuse a module whose training diverged. A buffer may hold infinity, as an open bound or in a mask."""
    for name, value in (*module.named_parameters(), *module.named_buffers()):
        if isinstance(value, nn.UninitializedParameter):
            raise InputError(f"{label} has no numbers in {name} yet. Run the policy once.", code="missing-weights")
        if value.is_meta or nn.parameter.is_lazy(value):
            continue
        if value.isnan().any() or (isinstance(value, nn.Parameter) and value.isinf().any()):
            raise InputError(
                f"{label} holds NaN or infinity in {name}: training diverged. Use an earlier checkpoint.",
                code="nan-weights",
            )


def _has_shape(wanted: Any, saved: Any) -> bool:
    if not isinstance(wanted, Tensor) or nn.parameter.is_lazy(wanted):
        return True
    return bool(wanted.shape == np.shape(saved))


def _as_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_as_tensors, value))
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    return value
