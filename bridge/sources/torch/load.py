"""A policy from a torch file, and the code, layer list or program that the profile names."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.code import imported
from bridge.sources.torch.assemble import actor_of, assemble
from bridge.sources.torch.factory import along, construct, prepared
from bridge.sources.torch.find import program_kind
from bridge.sources.torch.layer_list import build_layers
from bridge.sources.torch.live import own_values
from bridge.sources.torch.programs import open_program
from bridge.sources.torch.saved import Saved, fill, is_under, read_saved
from bridge.sources.torch.trunk import doubting_head
from bridge.sources.torchrl.find import recognize as is_torchrl
from bridge.sources.user_code import undisturbed
from bridge.sources.user_code.purity import examples

_CALLING = {"submodule", "method", "inputs", "state"}


def load(profile: Profile) -> Policy:
    source, path = profile.source, profile.source.checkpoint
    if kind := program_kind(path):
        _refuse(profile, {"factory", "args", "kwargs", "layers", "weights", "ignore_weights"}, f"a {kind} program")
        program = prepared(open_program(path, kind, source.program))
        module = [*along(program, source.submodule, path.name).values()][-1]
        saved, used = own_values(program, module, str(path))
        policy = assemble(module, profile, f"{path.name} ({kind})", saved, used, path)
        return doubting_head(policy, program, source.submodule)
    saved = read_saved(path)
    if source.program:
        message = f"{path} is no TorchScript or torch.export program. Remove source.program, and set source.factory."
        raise InputError(message, code="bad-profile")
    if source.layers:
        _refuse(profile, {"factory", "args", "kwargs", *_CALLING}, "a layer list")
        module, used = build_layers(saved, source)
        policy = assemble(module.eval(), profile, "source.layers", saved, used, path)
        return dataclasses.replace(policy, description="torch layers as the profile lists them", user_code=False)
    if source.factory is None:
        raise _what_to_say(saved, path)
    return _from_factory(profile, source.factory, saved)


def _from_factory(profile: Profile, reference: str, saved: Saved) -> Policy:
    source = profile.source
    label = ".".join(filter(None, (reference.rpartition(":")[2], source.submodule, source.method)))

    def build(root: Any) -> tuple[nn.Module, set[str]]:
        holders = along(root, source.submodule, label.partition(".")[0])
        *_, (path, module) = holders.items()
        prepared(module)  # Before the weights, which half precision would round.
        holder, taken = fill(holders, saved, source)
        inner = path.removeprefix(holder).strip(".")
        return module, {full for own, full in taken.items() if is_under(own.replace("_orig_mod.", ""), inner)}

    with imported(reference) as factory, undisturbed():
        root = construct(factory, profile)
        (module, used), (twin, _) = build(root), build(construct(factory, profile))
        policy = assemble(module, profile, label, saved, used, source.checkpoint)
        _check_twin(module, twin, profile, label)
    return doubting_head(policy, root, source.submodule)


def _check_twin(module: nn.Module, twin: nn.Module, profile: Profile, label: str) -> None:
    """Numbers that no state dict holds are drawn afresh each time that the network is built."""
    actors = [actor_of(one, profile, label) for one in (module, twin)]
    first, second = (actor.play(examples(actor.inputs, 3)) for actor in actors)
    if not all(np.allclose(a, b, atol=1e-5, equal_nan=True) for a, b in zip(first, second, strict=True)):
        raise InputError(
            f"{label} acts differently each time that it is built, with the same weights loaded. It has random numbers "
            "that were never saved: layers in a plain list, or a tensor that is no buffer. Convert the live module at "
            "the end of training, or register them and train again.",
            code="unsaved-weights",
        )


def _refuse(profile: Profile, keys: set[str], what: str) -> None:
    if said := sorted(keys & profile.source.model_fields_set):
        raise InputError(f"source.{said[0]} has no meaning for {what}. Remove the key.", code="bad-profile")


def _what_to_say(saved: Saved, path: Path) -> MissingKeyError:
    keyed = is_torchrl(path)
    keys = {"source.factory": "policy.py:make_policy" if keyed else "agent.py:Actor"}
    if not keyed:
        keys["source.outputs"] = "actions  # or mean, mean_log_std, logits, probs, q_values"
    if any(np.ndim(value) == 4 for value in saved.values.values() if isinstance(value, np.ndarray)):
        keys["observations"] = "[{shape: [3, 84, 84], range: [0, 255]}]"
    return MissingKeyError(
        f"{path} holds weights, but not what is done with them: {saved.summary}. Name the class or function that "
        "builds the network; it is run." + " A plain MLP can be listed under source.layers instead." * (not keyed),
        keys,
    )
