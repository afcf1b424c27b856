"""Finding profile lines that make an agent convert. A line is offered only after it has been tried."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from bridge.errors import InputError
from bridge.messages import BLANK, flow_yaml
from bridge.profile import Profile, Source
from bridge.profile.torch import TorchKeys
from bridge.sources.torch.agent_calls import acting_methods
from bridge.sources.torch.arguments import find_method, has_forward, usual_arguments
from bridge.sources.torch.assemble import AdaptedModule, adapt
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.parts import child_modules, copy_agent, module_at, objects_along
from bridge.sources.torch.results import UnknownOutputsError
from bridge.sources.torch.state_attributes import state_in_attributes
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


@dataclass(frozen=True)
class _Candidate:
    """Values to try under `source`. `is_whole` says that they export the agent's own way to act, and no mere part."""

    values: dict[str, Any]
    is_whole: bool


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
    candidates: Iterable[_Candidate]
    if same_method:
        candidates = [_Candidate({}, is_whole=True)]
    elif only_parts:
        candidates = [_part_candidate(path) for path in only_parts]
    else:
        candidates = _candidates(agent, name, profile)
    with undisturbed():
        for candidate in itertools.islice(candidates, _MAX_TRIALS):
            # A trial fails in any way that the user's code can, and then is simply not offered.
            with contextlib.suppress(Exception):
                if advice := _try(agent, name, profile, checkpoint, candidate):
                    return advice
    return None


def _candidates(agent: Any, name: str, profile: Profile) -> Iterator[_Candidate]:
    """Changes to `source`, the most faithful first."""
    source = profile.source
    holders = objects_along(agent, source.submodule, name)
    innermost = list(holders.values())[-1]
    methods = _method_candidates(holders, source)
    for method in methods:
        yield method
        if source.outputs is not None:
            yield _Candidate(method.values | {"outputs": None}, method.is_whole)
    for path in _parts_with_weights(innermost, source.submodule or ""):
        yield _part_candidate(path)
    for method in methods:
        yield _Candidate(method.values | {"zero_noise": True}, method.is_whole)
    if not source.state and isinstance(innermost, nn.Module):
        with contextlib.suppress(Exception):
            module = module_at(copy_agent(agent), source.submodule, name)
            if state := state_in_attributes(module, profile):
                yield _Candidate(state, is_whole=True)


def _method_candidates(holders: dict[str, Any], source: Source) -> list[_Candidate]:
    """Each method that acts, of the modules from the agent down to the profile's part, and the profile's own."""
    calls: list[dict[str, Any]] = []
    for path, owner in holders.items():
        if not isinstance(owner, nn.Module):
            continue
        if has_forward(owner):
            calls.append({"submodule": path or None, "method": None})
        for method in acting_methods(owner):
            calls.append({"submodule": path or None, "method": method})
    current = {"submodule": source.submodule, "method": source.method}
    if source.method and current not in calls:
        calls.append(current)
    return [_Candidate(call, is_whole=call == current or call["submodule"] is None) for call in calls]


def _part_candidate(path: str) -> _Candidate:
    return _Candidate({"submodule": path, "method": None}, is_whole=False)


def _parts_with_weights(owner: Any, path: str) -> list[str]:
    """The paths of the children and grandchildren that could be a policy."""
    children, grandchildren = [], []
    for name, child in child_modules(owner).items():
        if not list(child.parameters()) or re.search("critic|value", name):
            continue
        child_path = f"{path}.{name}".strip(".")
        children.append(child_path)
        for inner_name, part in child.named_children():
            if list(part.children()):
                grandchildren.append(f"{child_path}.{inner_name}")
    return children + grandchildren


def _try(agent: Any, name: str, profile: Profile, checkpoint: TorchCheckpoint, candidate: _Candidate) -> Advice | None:
    """Convert a copy of the agent as `candidate` says, and offer that if it gives the agent's actions."""
    values = candidate.values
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
        if confirmed or (candidate.is_whole and not contradicted):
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
    for outputs in _readings(words):
        with contextlib.suppress(InputError):
            yield adapt(module, _changed(profile, {"outputs": outputs}), name, checkpoint), offered


def _readings(words: list[str]) -> list[tuple[str, ...]]:
    """Ways to fill in the meanings of results. The first blank gets each kind of action, and any others are ignored."""
    if BLANK not in words:
        return [tuple(words)]
    readings = []
    for meaning in ("actions", "logits", "indices"):
        filled = ["ignore" if word == BLANK else word for word in words]
        filled[words.index(BLANK)] = meaning
        readings.append(tuple(filled))
    return readings


def _changed(profile: Profile, values: dict[str, Any]) -> Profile:
    """A copy of `profile` with these values under `source`, parsed as if they had been read from its file."""
    typed = {}
    for key, value in values.items():
        if key in TorchKeys.model_fields and value is not None:
            typed[key] = getattr(TorchKeys.model_validate({key: value}), key)
        else:
            typed[key] = value
    return profile.with_source(**typed)
