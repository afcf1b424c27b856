"""A policy from a live torch module or TorchRL policy. All work is done on a copy."""

import contextlib
import copy
from typing import Any

import torch
from torch import Tensor, nn

from bridge.errors import InputError
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.code import user_code
from bridge.sources.torch.assemble import assemble
from bridge.sources.torch.factory import along, prepared
from bridge.sources.torch.programs import Exported
from bridge.sources.torch.saved import Saved
from bridge.sources.torch.trunk import doubting_head

_FOR_FILES = {"factory", "args", "kwargs", "layers", "program", "weights", "ignore_weights"}


def from_object(value: Any, profile: Profile) -> Policy:
    source, name = profile.source, type(value).__name__
    if said := sorted(_FOR_FILES & source.model_fields_set):
        raise InputError(f"A live module brings its own code and weights. Remove source.{said[0]}.", code="bad-profile")
    value = Exported(value) if isinstance(value, torch.export.ExportedProgram) else value
    root, *_ = modules = [*along(value, source.submodule, name).values()]
    saved, used = own_values(root, modules[-1], f"This {name}")
    with user_code(f"{name} was copied"):
        module = prepared(_copied(modules[-1]))
    label = ".".join(filter(None, (type(root).__name__, source.submodule, source.method)))
    return doubting_head(assemble(module, profile, label, saved, used, None), value, source.submodule)


def own_values(root: nn.Module, part: nn.Module, label: str) -> tuple[Saved, set[str]]:
    """What a file of `root`'s weights would hold, and the names among them that belong to `part`."""
    state = {name: x for name, x in root.state_dict(keep_vars=True).items() if isinstance(x, Tensor)}
    state = {name: x for name, x in state.items() if not (nn.parameter.is_lazy(x) or x.is_meta)}
    own = set(map(id, part.state_dict(keep_vars=True).values()))
    arrays = {name: x.detach().cpu().double().numpy() for name, x in state.items()}
    return Saved(label, arrays), {name for name, x in state.items() if part is root or id(x) in own}


def _copied(module: nn.Module) -> nn.Module:
    """Tensors kept from a forward pass are detached, and what cannot be copied, such as an environment, is shared."""
    attributes = [value for part in module.modules() for value in (*vars(part).values(), *part.buffers(False))]
    memo: dict[int, Any] = {id(x): x.detach().clone() for x in attributes if isinstance(x, Tensor) and not x.is_leaf}
    memo |= {id(x): nn.UninitializedBuffer() for x in attributes if isinstance(x, nn.UninitializedBuffer)}
    with contextlib.suppress(Exception):
        return copy.deepcopy(module, dict(memo))
    internal = vars(nn.Module()).keys()
    for value in (value for part in module.modules() for name, value in vars(part).items() if name not in internal):
        try:
            copy.deepcopy(value, memo | {id(part): part for part in module.modules()})
        except Exception:
            memo[id(value)] = value
    return copy.deepcopy(module, memo)
