"""A policy from a live torch module or TorchRL policy. All work is done on a copy."""

from typing import Any

import torch

from bridge.errors import InputError
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.torch.agent import agent_policy
from bridge.sources.torch.assemble import is_torchrl_module
from bridge.sources.torch.checkpoint import checkpoint_of
from bridge.sources.torch.parts import modules_along
from bridge.sources.torch.programs import ExportedModule
from bridge.sources.torch.questions import asking_once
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
    with asking_once(profile, checkpoint, is_torchrl=is_torchrl_module(part)):
        module = inference_copy(part, keep_double=True)
        return agent_policy(value, module, type(root).__name__, profile, checkpoint, used)
