"""A policy from a torch file, and the code, layer list or program that the profile names."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.torch.agent import advising, agent_policy
from bridge.sources.torch.assemble import adapt, finish, make_adapter, refuse_keys
from bridge.sources.torch.checkpoint import TorchCheckpoint, checkpoint_of, is_under, read_checkpoint
from bridge.sources.torch.draft import ask_for_network, cleanrl_question
from bridge.sources.torch.factory import call_factory
from bridge.sources.torch.find import ProgramKind, program_kind
from bridge.sources.torch.fitting import load_first_fit
from bridge.sources.torch.layer_list import build_layers
from bridge.sources.torch.parts import module_at, modules_along
from bridge.sources.torch.programs import open_program
from bridge.sources.torch.questions import asking_once
from bridge.sources.torch.torchrl.find import recognize as is_torchrl_file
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
    is_torchrl = is_torchrl_file(path)
    with asking_once(profile, checkpoint, is_torchrl=is_torchrl):
        if source.layers:
            return _from_layers(profile, checkpoint)
        if not source.factory:
            raise ask_for_network(profile, checkpoint, is_torchrl=is_torchrl)
        with _asking_as_for_cleanrl(profile, checkpoint):
            return _from_factory(profile, source.factory, checkpoint)


@contextlib.contextmanager
def _asking_as_for_cleanrl(profile: Profile, checkpoint: TorchCheckpoint) -> Iterator[None]:
    """Add to a question in the block what CleanRL's script does after the network, if the weights are of one."""
    try:
        yield
    except MissingKeyError as error:
        known = cleanrl_question(profile, checkpoint)
        names_other_method = "source.method" in error.keys or "source.submodule" in error.keys
        if known is None or (names_other_method and "source.outputs" in known.keys):
            raise
        raise MissingKeyError(f"{error.reason} {known.reason}", error.keys | known.keys) from error


def _from_program(profile: Profile, kind: ProgramKind) -> Policy:
    source, path = profile.source, profile.source.checkpoint
    refuse_keys(profile, {"factory", "args", "kwargs", "layers", "weights", "ignore_weights"}, f"a {kind} program")
    with asking_once(profile, TorchCheckpoint(str(path), {}, path=path), is_torchrl=False):
        program = prepare_for_inference(open_program(path, kind, allowed=source.program), keep_double=True)
    module = module_at(program, source.submodule, path.name)
    checkpoint, used = checkpoint_of(program, module, str(path), path)
    with asking_once(profile, checkpoint, is_torchrl=False):
        policy = agent_policy(program, module, path.name, profile, checkpoint, used)
    return dataclasses.replace(policy, description=f"{policy.description} ({kind})")


def _from_layers(profile: Profile, checkpoint: TorchCheckpoint) -> Policy:
    for_code = {"factory", "args", "kwargs", "submodule", "method", "inputs", "state", "state_attributes", "zero_noise"}
    refuse_keys(profile, for_code, "a layer list")
    module, used = build_layers(checkpoint, profile)
    adapted = adapt(module.eval(), profile, "source.layers", checkpoint)
    policy = finish(adapted, checkpoint, used)
    description = "torch layers as the profile lists them"
    return dataclasses.replace(policy, description=description, user_code=False, compared_with=())


def _from_factory(profile: Profile, reference: str, checkpoint: TorchCheckpoint) -> Policy:
    name = reference.rpartition(":")[2]
    with imported(reference) as factory, undisturbed():
        agent = call_factory(factory, profile, checkpoint)
        with advising(agent, name, profile, checkpoint):
            module, used = _load_agent(agent, name, profile, checkpoint)
        rebuilt, _ = _load_agent(call_factory(factory, profile, checkpoint), name, profile, checkpoint)
        policy = agent_policy(agent, module, name, profile, checkpoint, used)
        _check_builds_alike(module, rebuilt, profile, name)
    return policy


def _load_agent(agent: Any, name: str, profile: Profile, checkpoint: TorchCheckpoint) -> tuple[nn.Module, set[str]]:
    """Fill `agent` with its weights. Returns the module to export, and the names in the file that this one holds."""
    modules = modules_along(agent, profile.source.submodule, name)
    path, module = list(modules.items())[-1]
    prepare_for_inference(module, keep_double=True)  # Before the weights, which half precision would round.
    loaded_path, taken = load_first_fit(modules, checkpoint, profile.source)
    inner_path = path.removeprefix(loaded_path).strip(".")
    used = set()
    for own_name, name_in_file in taken.items():
        if is_under(strip_compile_prefix(own_name), inner_path):
            used.add(name_in_file)
    return module, used


def _check_builds_alike(module: nn.Module, rebuilt: nn.Module, profile: Profile, label: str) -> None:
    """Numbers that no state dict holds are drawn afresh each time that the network is built."""
    results = []
    for one in (module, rebuilt):
        adapter = make_adapter(one, profile, label)
        results.append(adapter.play(example_observations(adapter.inputs, 3)))
    if not all(np.allclose(a, b, atol=1e-5, equal_nan=True) for a, b in zip(*results, strict=True)):
        raise InputError(
            f"{label} acts differently each time that it is built, with the same weights loaded. It has random numbers "
            "that were never saved: layers in a plain list, or a tensor that is no buffer. Convert the live module at "
            "the end of training, or register them and train again.",
            code="unsaved-weights",
        )
