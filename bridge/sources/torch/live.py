"""A policy from a live torch module or TorchRL policy. All work is done on a copy."""

from typing import Any

import torch

from bridge.errors import InputError
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.torch.assemble import assemble
from bridge.sources.torch.checkpoint import checkpoint_of
from bridge.sources.torch.parts import modules_along
from bridge.sources.torch.programs import ExportedModule
from bridge.sources.torch.trunk import warn_of_missing_trunk
from bridge.sources.user_code import inference_copy

_KEYS_FOR_FILES = {"factory", "args", "kwargs", "layers", "program", "weights", "ignore_weights"}


def from_object(value: Any, profile: Profile) -> Policy:
    """Read the policy from a module, or from a torch.export program."""
    source, name = profile.source, type(value).__name__
    if stated := sorted(_KEYS_FOR_FILES & source.model_fields_set):
        message = f"A live module brings its own code and weights. Remove source.{stated[0]}."
        raise InputError(message, code="bad-profile")
    if isinstance(value, torch.export.ExportedProgram):
        value = ExportedModule(value)
    modules = list(modules_along(value, source.submodule, name).values())
    root, part = modules[0], modules[-1]
    checkpoint, used = checkpoint_of(root, part, f"This {name}")
    label = ".".join(filter(None, (type(root).__name__, source.submodule, source.method)))
    policy = assemble(inference_copy(part, keep_double=True), profile, label, checkpoint, used)
    return warn_of_missing_trunk(policy, value, source.submodule)
