"""A file's values by name, and finding a module's weights among them."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.flat import EXTRA_STATE, flatten
from bridge.checkpoints.raw_tensors import load_safetensors, read_checkpoint_folder
from bridge.checkpoints.torch_files import load_torch_file
from bridge.errors import InputError, MissingKeyError
from bridge.files import read_bytes
from bridge.messages import listing
from bridge.profile import Source
from bridge.sources.torch.find import is_safetensors
from bridge.sources.torchrl.find import checkpoint_folder

# torch.compile and DataParallel add these to a name, at any depth.
_WRAPPERS = ("_orig_mod", "module")


@dataclass(frozen=True, eq=False)
class Saved:
    """`values` are under dotted names. `roots` are the names at which the file nests, so a state dict may start."""

    label: str
    values: Mapping[str, Any]
    roots: tuple[str, ...] = ("",)

    def under(self, root: str, ignored: Sequence[str] = ()) -> dict[str, str]:
        """The full name of each weight under `root`, by its plain name from there."""
        skipped = [plain(name) for name in ignored]
        found = {}
        for name, value in self.values.items():
            if is_under(name, root) and (isinstance(value, np.ndarray) or name.endswith(EXTRA_STATE)):
                short = plain(name[len(root) :])
                if not any(is_under(one, prefix) for prefix in skipped for one in (short, plain(name))):
                    # Two names that differ only in a wrapper both stay, so that one of them shows as unexpected.
                    found[name if short in found else short] = name
        return found

    def places(self, said: str | None) -> list[str]:
        """Where the weights may sit, given `source.weights`."""
        if said is None:
            return list(self.roots)
        prefixes = dict.fromkeys(prefix for name in self.values for prefix in _prefixes(name))
        found = [said] if said in prefixes else [prefix for prefix in prefixes if plain(prefix) == plain(said)][:1]
        if not found:
            raise InputError(
                f"source.weights is {said}, but {self.label} has nothing under that name. It has: {self.summary}.",
                code="missing-weights",
            )
        return found

    @property
    def summary(self) -> str:
        arrays = {name: value for name, value in self.values.items() if isinstance(value, np.ndarray) and value.ndim}
        return listing([f"{name} {list(a.shape)}" for name, a in arrays.items() if not name.endswith("bias")], 10)


def read_saved(path: Path) -> Saved:
    if folder := checkpoint_folder(path):
        content = read_checkpoint_folder(folder)
    else:
        data = read_bytes(path)
        content = (load_safetensors if is_safetensors(data) else load_torch_file)(data, str(path))
    roots: list[str] = []
    values = flatten(content, str(path), roots)
    holding = {prefix for name, value in values.items() if isinstance(value, np.ndarray) for prefix in _prefixes(name)}
    if not holding:
        raise InputError(f"{path} holds no tensors. Save the policy's state_dict() in it.", code="missing-weights")
    return Saved(str(path), values, tuple(root for root in dict.fromkeys(roots) if root in holding))


def plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part and part not in _WRAPPERS)


def is_under(name: str, prefix: str) -> bool:
    return not prefix or f"{name}.".startswith(f"{prefix}.")


def one_place(saved: Saved, places: Mapping[str, Mapping[str, str]]) -> str:
    """The one place among those that fit. Copies of the same numbers count as one."""
    first, *others = places
    for other in others:
        pairs = [
            (saved.values[name], saved.values.get(places[other].get(key, ""))) for key, name in places[first].items()
        ]
        if not all(np.array_equal(a, b) for a, b in pairs if isinstance(a, np.ndarray)):  # type: ignore[arg-type]
            raise MissingKeyError(
                f"{saved.label} holds weights that fit under {listing(places)}.", {"source.weights": first}
            )
    return first


def fill(holders: Mapping[str, nn.Module], saved: Saved, source: Source) -> tuple[str, dict[str, str]]:
    """Load the first of `holders` that some part of the file fits exactly.

    Returns that holder's name, and for each of its weights the name in the file.
    """
    places = {root: saved.under(root, source.ignore_weights) for root in saved.places(source.weights)}
    for name, holder in holders.items():
        if fitting := {root: names for root, names in places.items() if not any(_misfits(holder, names, saved))}:
            names = fitting[one_place(saved, fitting)]
            taken = {own: names[plain(own)] for own in _wanted(holder)}
            _load(holder, {own: saved.values[full] for own, full in taken.items()})
            return name, taken
    raise _no_fit(holders, places, saved, source)


def check_finite(module: nn.Module, label: str) -> None:
    """A buffer may hold infinite bounds."""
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


def _prefixes(name: str) -> list[str]:
    return ["", *(name[:at] for at, character in enumerate(name) if character == ".")]


def _wanted(module: nn.Module) -> dict[str, Any]:
    """A TensorDict's state also holds its batch size and device, which are no weights."""
    return {
        name: value
        for name, value in module.state_dict(keep_vars=True).items()
        if name.endswith(EXTRA_STATE) or (isinstance(value, Tensor) and (nn.parameter.is_lazy(value) or value.numel()))
    }


def _misfits(module: nn.Module, names: Mapping[str, str], saved: Saved) -> tuple[list[str], list[str], list[str]]:
    """The missing weights, the unexpected ones, and those of another shape."""
    wanted = _wanted(module)
    own = {plain(name) for name in wanted}
    shapes = [
        f"{name} is {list(value.shape)} but was saved as {list(shape)}"
        for name, value in wanted.items()
        if isinstance(value, Tensor) and not nn.parameter.is_lazy(value) and plain(name) in names
        if value.shape != (shape := np.shape(saved.values[names[plain(name)]]))
    ]
    unexpected = [full for name, full in names.items() if name not in own and np.size(saved.values[full])]
    return [name for name in wanted if plain(name) not in names], unexpected, shapes


def _load(module: nn.Module, values: Mapping[str, Any]) -> None:
    state = module.state_dict(keep_vars=True)
    for name, value in values.items():
        if nn.parameter.is_lazy(state[name]):
            state[name].materialize(value.shape)
    kept = {name: value for name, value in state.items() if name not in values}
    module.load_state_dict(kept | {name: _as_tensors(value) for name, value in values.items()})


def _as_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_as_tensors, value))
    return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value


def _no_fit(
    holders: Mapping[str, nn.Module], places: Mapping[str, Mapping[str, str]], saved: Saved, source: Source
) -> InputError:
    trials = [(_misfits(holder, names, saved), holder) for holder in holders.values() for names in places.values()]
    (missing, unexpected, shapes), _ = min(
        trials, key=lambda t: (len(t[0][0]) / max(len(_wanted(t[1])), 1), len(t[0][1]))
    )
    problems = [f"Missing from the file: {listing(missing)}."] * bool(missing)
    problems += [f"Unexpected in the file: {listing(unexpected)}."] * bool(unexpected)
    problems += [f"Of another shape: {listing(shapes, 3)}."] * bool(shapes)
    fix = "Build the network as it was in training."
    if unexpected and not missing and not shapes:
        fix += " If the policy really does not use them, list them under source.ignore_weights."
    with contextlib.suppress(StopIteration):
        fix = next(iter(_near_fits(list(holders.items())[-1], places, saved)))
    message = f"{source.factory} does not fit the weights in {saved.label}. {' '.join(problems)} {fix}"
    return InputError(message, code="weights-mismatch")


def _near_fits(target: tuple[str, nn.Module], places: Mapping[str, Mapping[str, str]], saved: Saved) -> Iterable[str]:
    """The file may hold just a part of the module, or the module be just a part of the file."""
    path, module = target
    parts = [
        f"{path}.{name}".strip(".")
        for name, part in module.named_modules()
        if name and _wanted(part) and any(not any(_misfits(part, names, saved)) for names in places.values())
    ]
    if parts:
        yield f"They fit its part {listing(parts)}. If that is the policy, set `submodule: {parts[0]}` under source."
    last = plain(next(reversed(_wanted(module)), ""))
    roots = [name.removesuffix(last).rstrip(".") for name in saved.values if name.endswith(f".{last}")]
    if roots := [root for root in roots[:50] if not any(_misfits(module, saved.under(root), saved))]:
        yield f"Those under {listing(roots)} fit. If they are the whole policy, set `weights: {roots[0]}` under source."
