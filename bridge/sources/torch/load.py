"""A policy from a torch file, and the code, layer list or program that the profile names."""

import dataclasses
from typing import Any

import numpy as np
from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.torch.assemble import assemble, make_adapter, refuse_keys
from bridge.sources.torch.checkpoint import TorchCheckpoint, checkpoint_of, is_under, load_first_fit, read_checkpoint
from bridge.sources.torch.factory import call_factory
from bridge.sources.torch.find import ProgramKind, program_kind
from bridge.sources.torch.layer_list import build_layers
from bridge.sources.torch.parts import module_at, modules_along
from bridge.sources.torch.programs import open_program
from bridge.sources.torch.torchrl.find import recognize as is_torchrl_file
from bridge.sources.torch.trunk import warn_of_missing_trunk
from bridge.sources.user_code import imported, prepare_for_inference, strip_compile_prefix, undisturbed
from bridge.sources.user_code.purity import example_observations


def load(profile: Profile) -> Policy:
    """Read the policy that the profile describes."""
    source, path = profile.source, profile.source.checkpoint
    if kind := program_kind(path):
        return _from_program(profile, kind)
    checkpoint = read_checkpoint(path)
    if source.program:
        message = f"{path} is no TorchScript or torch.export program. Remove source.program, and set source.factory."
        raise InputError(message, code="bad-profile")
    if source.layers:
        return _from_layers(profile, checkpoint)
    if source.factory:
        return _from_factory(profile, source.factory, checkpoint)
    raise _ask_for_network(profile, checkpoint)


def _from_program(profile: Profile, kind: ProgramKind) -> Policy:
    source, path = profile.source, profile.source.checkpoint
    refuse_keys(profile, {"factory", "args", "kwargs", "layers", "weights", "ignore_weights"}, f"a {kind} program")
    program = prepare_for_inference(open_program(path, kind, allowed=source.program), keep_double=True)
    module = module_at(program, source.submodule, path.name)
    checkpoint, used = checkpoint_of(program, module, str(path), path)
    policy = assemble(module, profile, f"{path.name} ({kind})", checkpoint, used)
    return warn_of_missing_trunk(policy, program, source.submodule)


def _from_layers(profile: Profile, checkpoint: TorchCheckpoint) -> Policy:
    refuse_keys(profile, {"factory", "args", "kwargs", "submodule", "method", "inputs", "state"}, "a layer list")
    module, used = build_layers(checkpoint, profile.source)
    policy = assemble(module.eval(), profile, "source.layers", checkpoint, used)
    return dataclasses.replace(policy, description="torch layers as the profile lists them", user_code=False)


def _from_factory(profile: Profile, reference: str, checkpoint: TorchCheckpoint) -> Policy:
    source = profile.source
    name = reference.rpartition(":")[2]
    label = ".".join(filter(None, (name, source.submodule, source.method)))
    with imported(reference) as factory, undisturbed():
        agent = call_factory(factory, profile)
        module, used = _load_agent(agent, name, profile, checkpoint)
        twin, _ = _load_agent(call_factory(factory, profile), name, profile, checkpoint)
        policy = assemble(module, profile, label, checkpoint, used)
        _check_twin(module, twin, profile, label)
    return warn_of_missing_trunk(policy, agent, source.submodule)


def _load_agent(agent: Any, name: str, profile: Profile, checkpoint: TorchCheckpoint) -> tuple[nn.Module, set[str]]:
    """Fill `agent` with its weights. Returns the module to export, and the names in the file that this one holds."""
    modules = modules_along(agent, profile.source.submodule, name)
    path, module = list(modules.items())[-1]
    prepare_for_inference(module, keep_double=True)  # Before the weights, which half precision would round.
    loaded_path, taken = load_first_fit(modules, checkpoint, profile.source)
    inner_path = path.removeprefix(loaded_path).strip(".")
    return module, {full for own, full in taken.items() if is_under(strip_compile_prefix(own), inner_path)}


def _check_twin(module: nn.Module, twin: nn.Module, profile: Profile, label: str) -> None:
    """Numbers that no state dict holds are drawn afresh each time that the network is built."""
    results = []
    for one in (module, twin):
        adapter = make_adapter(one, profile, label)
        results.append(adapter.play(example_observations(adapter.inputs, 3)))
    if not all(np.allclose(a, b, atol=1e-5, equal_nan=True) for a, b in zip(*results, strict=True)):
        raise InputError(
            f"{label} acts differently each time that it is built, with the same weights loaded. It has random numbers "
            "that were never saved: layers in a plain list, or a tensor that is no buffer. Convert the live module at "
            "the end of training, or register them and train again.",
            code="unsaved-weights",
        )


def _ask_for_network(profile: Profile, checkpoint: TorchCheckpoint) -> MissingKeyError:
    message = (
        f"{checkpoint.label} holds weights, but not what is done with them: {checkpoint.summary}. Name the class or "
        "function that builds the network; it is run."
    )
    if is_torchrl_file(profile.source.checkpoint):
        keys = {"source.factory": "policy.py:make_policy"}
    else:
        message += " A plain MLP can be listed under source.layers instead."
        keys = {
            "source.factory": "agent.py:Actor",
            "source.outputs": "actions  # or mean, mean_log_std, logits, probs, q_values",
        }
    if any(isinstance(value, np.ndarray) and value.ndim == 4 for value in checkpoint.values.values()):
        keys["observations"] = "[{shape: [3, 84, 84], range: [0, 255]}]"
    return MissingKeyError(message, keys)
