"""A torch file's values by name, and the places in it where a state dict may start."""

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
from bridge.sources.torch.torchrl.find import checkpoint_folder
from bridge.sources.user_code.weights import by_plain_name, plain_name

# For each place in a file where a state dict may start, the full name of each weight there by its plain name.
StateDicts = Mapping[str, Mapping[str, str]]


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
                short = name.removeprefix(root)
                if not _is_ignored(short, ignored) and not _is_ignored(name, ignored):
                    found[root][short] = name
        return {root: by_plain_name(names) for root, names in found.items()}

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
                value = self.values[name]
                other_value = self.values[other[short]] if short in other else ()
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


def _is_ignored(name: str, ignored: Sequence[str]) -> bool:
    return any(is_under(plain_name(name), prefix) for prefix in ignored)


def _all_prefixes(names: Sequence[str]) -> list[str]:
    """For `a.b.c`: the empty prefix, `a` and `a.b`."""
    prefixes: dict[str, None] = {}
    for name in names:
        parts = name.split(".")
        for length in range(len(parts)):
            prefixes[".".join(parts[:length])] = None
    return list(prefixes)
