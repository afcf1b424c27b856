"""Finding profile lines that make an agent convert. A line is offered only after it has been tried."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bridge.errors import InputError
from bridge.messages import BLANK, flow_yaml
from bridge.profile import Profile
from bridge.profile.torch import TorchKeys
from bridge.sources.torch.agent_calls import acting_methods
from bridge.sources.torch.arguments import find_method, has_forward, leaves, usual_arguments
from bridge.sources.torch.assemble import AdaptedModule, adapt
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.observations import weight_widths
from bridge.sources.torch.parts import child_modules, copy_agent, module_at, objects_along
from bridge.sources.torch.results import UnknownOutputsError
from bridge.sources.torch.whole_agent import compare_with_agent
from bridge.sources.user_code import prepare_for_inference, undisturbed

_MAX_TRIALS = 24


@dataclass(frozen=True)
class Advice:
    """Values for keys under `source`, with which the agent converted and gave its own actions. None removes a key.

    Only `outputs` may have a blank: no trial tells logits from Q-values.
    """

    values: dict[str, Any]

    @property
    def keys(self) -> dict[str, str]:
        """The lines to add, as `MissingKeyError` takes them."""
        return {f"source.{key}": flow_yaml(value) for key, value in self.values.items() if value is not None}

    def __str__(self) -> str:
        steps = [f"remove source.{key}" for key, value in self.values.items() if value is None]
        lines = [f"`{key}: {flow_yaml(value)}`" for key, value in self.values.items() if value is not None]
        if lines:
            steps.append(f"set {' and '.join(lines)} under source")
        return f"This was tried, and gives the agent's own actions: {', and '.join(steps)}."


def find_advice(
    agent: Any,
    name: str,
    profile: Profile,
    checkpoint: TorchCheckpoint,
    only_parts: Sequence[str] = (),
    *,
    same_method: bool = False,
) -> Advice | None:
    """Try other parts and methods of `agent`, and other ways to call them, each on a copy.

    `only_parts` limits the search to these paths, and `same_method` to the method that the profile names.
    """
    candidates = _candidates(agent, name, profile)
    if only_parts:
        candidates = (({"submodule": path, "method": None}, False) for path in only_parts)
    if same_method:
        candidates = iter([({}, True)])
    with undisturbed():
        for values, is_whole in itertools.islice(candidates, _MAX_TRIALS):
            # A trial fails in any way that the user's code can, and then is simply not offered.
            with contextlib.suppress(Exception):
                if advice := _try(agent, name, profile, checkpoint, values, is_whole=is_whole):
                    return advice
    return None


def _candidates(agent: Any, name: str, profile: Profile) -> Iterator[tuple[dict[str, Any], bool]]:
    """Changes to `source`, the most faithful first. Each comes with whether it exports the agent's own way to act."""
    source = profile.source
    holders = objects_along(agent, source.submodule, name)
    innermost = list(holders.values())[-1]
    own_ways = []
    for path, owner in holders.items():
        if isinstance(owner, nn.Module):
            methods: list[str | None] = [*acting_methods(owner)]
            if has_forward(owner):
                methods.insert(0, None)
            own_ways += [{"submodule": path or None, "method": method} for method in methods]
    current = {"submodule": source.submodule, "method": source.method}
    if source.method and current not in own_ways:
        own_ways.append(current)

    def is_whole(way: dict[str, Any]) -> bool:
        return way == current or way["submodule"] is None

    for way in own_ways:
        yield way, is_whole(way)
        if source.outputs is not None:
            yield way | {"outputs": None}, is_whole(way)
    for path in _parts_with_weights(innermost, source.submodule or ""):
        yield {"submodule": path, "method": None}, False
    for way in own_ways:
        yield way | {"zero_noise": True}, is_whole(way)
    if not source.state and isinstance(innermost, nn.Module):
        with contextlib.suppress(Exception):
            if state := _state_in_attributes(module_at(copy_agent(agent), source.submodule, name), profile):
                yield state, True


def _parts_with_weights(owner: Any, path: str) -> list[str]:
    """The paths of the children and grandchildren that could be a policy."""
    children, grandchildren = [], []
    for name, child in child_modules(owner).items():
        if list(child.parameters()) and not re.search("critic|value", name):
            children.append(f"{path}.{name}".strip("."))
            grandchildren += [f"{children[-1]}.{key}" for key, part in child.named_children() if list(part.children())]
    return children + grandchildren


def _try(
    agent: Any, name: str, profile: Profile, checkpoint: TorchCheckpoint, values: dict[str, Any], *, is_whole: bool
) -> Advice | None:
    trial = _changed(profile, values)
    module = prepare_for_inference(module_at(copy_agent(agent), trial.source.submodule, name), keep_double=True)
    if trial.source.inputs is None and not trial.source.state_attributes:
        values = values | usual_arguments(module, find_method(module, trial.source, name), trial)
        if BLANK in flow_yaml(list(values.values())):
            return None

    for tried, offered in _outputs_to_try(module, _changed(profile, values), name, checkpoint):
        if offered and profile.source.outputs is not None and BLANK in flow_yaml(offered):
            return None  # The profile's own outputs have been tried already.
        comparison = compare_with_agent(agent, name, tried)
        confirmed = comparison is not None and comparison.same_actions
        contradicted = comparison is not None and comparison.differs
        if confirmed or (is_whole and not contradicted):
            values = values | {"outputs": offered or profile.source.outputs}
            if not offered and tried.adapter.profile.source.outputs is None:
                values["outputs"] = "distribution"
            changes = {key: value for key, value in values.items() if value != getattr(profile.source, key)}
            return Advice(changes) if changes else None
    return None


def _outputs_to_try(
    module: nn.Module, profile: Profile, name: str, checkpoint: TorchCheckpoint
) -> Iterator[tuple[AdaptedModule, Any]]:
    """The module with each reading of its results, and the `outputs` to offer for it, if the profile has none."""
    try:
        yield adapt(module, profile, name, checkpoint), None
        return
    except UnknownOutputsError as error:
        if profile.source.outputs is not None:
            return
        words = error.words
    offered = words if len(words) > 1 else words[0]
    # The first blank gets each meaning in turn, and any others are ignored.
    meanings = ("actions", "logits", "indices") if BLANK in words else ("",)
    for meaning in meanings:
        filled = ["ignore" if word == BLANK else word for word in words]
        if BLANK in words:
            filled[words.index(BLANK)] = meaning
        with contextlib.suppress(InputError):
            yield adapt(module, _changed(profile, {"outputs": tuple(filled)}), name, checkpoint), offered


def _changed(profile: Profile, values: dict[str, Any]) -> Profile:
    """A copy of `profile` with these values under `source`, parsed as if they had been read from its file."""
    typed = {}
    for key, value in values.items():
        if key in TorchKeys.model_fields and value is not None:
            typed[key] = getattr(TorchKeys.model_validate({key: value}), key)
        else:
            typed[key] = value
    return profile.model_copy(update={"source": profile.source.model_copy(update=typed)})


def _state_in_attributes(module: nn.Module, profile: Profile) -> dict[str, Any]:
    """`state_attributes` and `state` for a module that changes tensors of its own when it is called."""
    before = {}
    for name, tensors in _tensor_attributes(module).items():
        before[name] = [tensor.clone() for tensor in tensors]
    method = find_method(module, profile.source, "")
    shapes = [(width,) for width in weight_widths(module)]
    for shape in [sensor.shape for sensor in profile.read_sensors] + shapes:
        with contextlib.suppress(Exception):
            method(torch.ones(1, *shape))
            break
    names, state = [], []
    for name, tensors in _tensor_attributes(module).items():
        if name in before and all(map(torch.equal, tensors, before[name])):
            continue
        names.append(name)
        for tensor in tensors:
            shape_words: list[Any] = list(tensor.shape)
            # An LSTM's state is [layers, batch, size], and most others are [batch, ...].
            batch_axis = 1 if tensor.ndim == 3 and tensor.shape[1] == 1 else 0
            shape_words[batch_axis] = "batch"
            state.append(shape_words)
    return {"state_attributes": names, "state": state} if names else {}


def _tensor_attributes(module: nn.Module) -> dict[str, list[Tensor]]:
    """The buffers, and the attributes that hold a tensor or a tuple of them, by path."""
    found = {name: [buffer] for name, buffer in module.named_buffers()}
    for path, part in module.named_modules():
        for name, value in vars(part).items():
            if not isinstance(value, Tensor | tuple):
                continue
            tensors = [leaf for _, leaf in leaves(value)]
            if tensors and all(isinstance(leaf, Tensor) for leaf in tensors):
                found[f"{path}.{name}".strip(".")] = tensors
    return found
