"""A torch file's values by name, and finding a module's weights among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from bridge.checkpoints.flat import EXTRA_STATE, flatten
from bridge.checkpoints.raw_tensors import load_safetensors, read_checkpoint_folder
from bridge.checkpoints.torch_files import load_torch_file
from bridge.errors import InputError, MissingKeyError
from bridge.files import read_bytes
from bridge.messages import BLANK, listing
from bridge.profile import Source
from bridge.sources.torch.find import is_safetensors
from bridge.sources.torch.parts import child_modules
from bridge.sources.torch.torchrl.find import checkpoint_folder
from bridge.sources.user_code.weights import compare_weights, expected_weights, load_weights, plain_name

# For each place in a file where a state dict may start, the full name of each weight there by its plain name.
StateDicts = Mapping[str, Mapping[str, str]]


class PartialFitError(InputError):
    """The file does not fit the module, and does fit the `parts` at these paths."""

    code = "weights-mismatch"

    def __init__(self, message: str, parts: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.parts = parts


@dataclass(frozen=True, eq=False)
class TorchCheckpoint:
    """`values` are under dotted names. `roots` are the names at which the file nests, so a state dict may start.

    `path` is None for a live module.
    """

    label: str
    values: Mapping[str, Any]
    roots: tuple[str, ...] = ("",)
    path: Path | None = None

    def names_under(self, roots: Sequence[str], ignored: Sequence[str] = ()) -> StateDicts:
        """The weights under each of `roots`. A saved replay buffer has thousands, so the names are read once."""
        ignored = [plain_name(name) for name in ignored]
        found: dict[str, dict[str, str]] = {root: {} for root in roots}
        for name, value in self.values.items():
            if not (isinstance(value, np.ndarray) or name.endswith(EXTRA_STATE)):
                continue
            for root in found.keys() & {name, *_all_prefixes([name])}:
                short = plain_name(name[len(root) :])
                if not any(is_under(short, prefix) or is_under(plain_name(name), prefix) for prefix in ignored):
                    # Two names that differ only in a wrapper both stay, so that one of them shows as unexpected.
                    found[root][name if short in found[root] else short] = name
        return found

    def state_dicts(self, source: Source) -> StateDicts:
        """The places where the weights may sit, given `source.weights` and `source.ignore_weights`."""
        roots = self.roots if source.weights is None else (self._find_root(source.weights),)
        return self.names_under(roots, source.ignore_weights)

    def networks(self, source: Source) -> StateDicts:
        """Those of `state_dicts` that have layers, and no such state dict inside them."""
        with_layers = {}
        for root, names in self.state_dicts(source).items():
            if any(name.rpartition(".")[2] == "weight" for name in names):
                with_layers[root] = names
        outer = set(_all_prefixes([root for root in with_layers if root]))
        return {root: names for root, names in with_layers.items() if root not in outer}

    def choose(self, fitting: StateDicts) -> Mapping[str, str]:
        """The one state dict among those that fit. Copies of the same numbers count as one."""
        first, *others = fitting.values()
        for other in others:
            for short, name in first.items():
                value, other_value = self.values[name], self.values.get(other.get(short, ""), ())
                if isinstance(value, np.ndarray) and not np.array_equal(value, other_value):
                    raise MissingKeyError(
                        f"{self.label} holds weights that fit under {listing(fitting)}.",
                        {"source.weights": BLANK},
                    )
        return first

    @property
    def summary(self) -> str:
        """The first few weights and their shapes, for a message."""
        entries = []
        for name, value in self.values.items():
            if isinstance(value, np.ndarray) and value.ndim and not name.endswith("bias"):
                entries.append(f"{name} {list(value.shape)}")
        return listing(entries, 10)

    def _find_root(self, stated: str) -> str:
        prefixes = _all_prefixes(list(self.values))
        if stated in prefixes:
            return stated
        for prefix in prefixes:
            if plain_name(prefix) == plain_name(stated):
                return prefix
        raise InputError(
            f"source.weights is {stated}, but {self.label} has nothing under that name. It has: {self.summary}.",
            code="missing-weights",
        )


def read_checkpoint(path: Path) -> TorchCheckpoint:
    """Read a torch file, a safetensors file or TorchRL's checkpoint folder as data."""
    if folder := checkpoint_folder(path):
        content = read_checkpoint_folder(folder)
    else:
        data = read_bytes(path)
        parse = load_safetensors if is_safetensors(data) else load_torch_file
        content = parse(data, str(path))
    containers: list[str] = []
    values = flatten(content, str(path), containers)
    with_arrays = set(_all_prefixes([name for name, value in values.items() if isinstance(value, np.ndarray)]))
    if not with_arrays:
        raise InputError(f"{path} holds no tensors. Save the policy's state_dict() in it.", code="missing-weights")
    roots = tuple(root for root in dict.fromkeys(containers) if root in with_arrays)
    return TorchCheckpoint(str(path), values, roots, path)


def checkpoint_of(
    root: nn.Module, part: nn.Module, label: str, path: Path | None = None
) -> tuple[TorchCheckpoint, set[str]]:
    """What a file of `root`'s weights would hold, and the names in it that belong to `part`."""
    own = {id(value) for value in part.state_dict(keep_vars=True).values()}
    arrays, used = {}, set()
    for name, value in root.state_dict(keep_vars=True).items():
        if not isinstance(value, Tensor) or nn.parameter.is_lazy(value) or value.is_meta:
            continue
        arrays[name] = value.detach().cpu().double().numpy()
        if part is root or id(value) in own:
            used.add(name)
    return TorchCheckpoint(label, arrays, path=path), used


def is_under(name: str, prefix: str) -> bool:
    """Whether a dotted name is `prefix` or lies inside it. Everything is under the empty prefix."""
    return not prefix or name == prefix or name.startswith(f"{prefix}.")


def load_first_fit(
    modules: Mapping[str, nn.Module], checkpoint: TorchCheckpoint, source: Source
) -> tuple[str, dict[str, str]]:
    """Load the first of `modules` that some state dict in the file fits exactly.

    Returns that module's path, and for each of its weights the name in the file.
    """
    state_dicts = checkpoint.state_dicts(source)
    for path, module in modules.items():
        fitting = {root: names for root, names in state_dicts.items() if _fits(module, names, checkpoint)}
        if fitting:
            names = checkpoint.choose(fitting)
            taken = {own: names[plain_name(own)] for own in expected_weights(module)}
            load_weights(module, {own: checkpoint.values[full] for own, full in taken.items()})
            return path, taken
    raise _explain_misfit(modules, state_dicts, checkpoint, source)


def _all_prefixes(names: Sequence[str]) -> list[str]:
    """For `a.b.c`: the empty prefix, `a` and `a.b`."""
    prefixes: dict[str, None] = {}
    for name in names:
        parts = name.split(".")
        for length in range(len(parts)):
            prefixes[".".join(parts[:length])] = None
    return list(prefixes)


def fits_somewhere(agent: Any, checkpoint: TorchCheckpoint, source: Source) -> bool:
    """Whether a state dict in the file fits `agent` or one of the modules in it."""
    modules = [agent] if isinstance(agent, nn.Module) else []
    modules += child_modules(agent).values()
    for names in checkpoint.state_dicts(source).values():
        if any(expected_weights(module) and _fits(module, names, checkpoint) for module in modules):
            return True
    return False


def _fits(module: nn.Module, names: Mapping[str, str], checkpoint: TorchCheckpoint) -> bool:
    return not compare_weights(expected_weights(module), names, checkpoint.values)


def _explain_misfit(
    modules: Mapping[str, nn.Module], state_dicts: StateDicts, checkpoint: TorchCheckpoint, source: Source
) -> InputError:
    """Describe the closest pair of a module and a state dict."""
    trials = []
    for module in modules.values():
        wanted = expected_weights(module)
        for names in state_dicts.values():
            differences = compare_weights(wanted, names, checkpoint.values)
            distance = (len(differences.missing) / max(len(wanted), 1), len(differences.unexpected))
            trials.append((distance, differences))
    _, closest = min(trials, key=lambda trial: trial[0])

    path, module = list(modules.items())[-1]
    problem = f"{source.factory} does not fit the weights in {checkpoint.label}. {closest}"
    if parts := _fitting_parts(path, module, state_dicts, checkpoint):
        return PartialFitError(f"{problem} They fit its part {listing(parts)}, which source.submodule can name.", parts)
    fix = _part_of_file_fits(module, checkpoint)
    if not fix:
        fix = "Build the network as it was in training."
        if not closest.missing and not closest.other_shape:
            fix += " If the policy really does not use them, list them under source.ignore_weights."
    return InputError(f"{problem} {fix}", code="weights-mismatch")


def _fitting_parts(path: str, module: nn.Module, state_dicts: StateDicts, checkpoint: TorchCheckpoint) -> list[str]:
    parts = []
    for name, part in module.named_modules():
        if name and expected_weights(part) and any(_fits(part, names, checkpoint) for names in state_dicts.values()):
            parts.append(f"{path}.{name}".strip("."))
    return parts


def _part_of_file_fits(module: nn.Module, checkpoint: TorchCheckpoint) -> str:
    last_weight = "." + plain_name(next(reversed(expected_weights(module)), ""))
    roots = [name.removesuffix(last_weight) for name in checkpoint.values if name.endswith(last_weight)]
    roots = [root for root, names in checkpoint.names_under(roots[:50]).items() if _fits(module, names, checkpoint)]
    if not roots:
        return ""
    return f"Those under {listing(roots)} fit. If the policy used no others, name that place as source.weights."
