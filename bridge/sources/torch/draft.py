"""The lines to offer for a file of weights whose profile names no network: `layers` where the weights allow it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.errors import MissingKeyError
from bridge.messages import BLANK, flow_yaml, listing
from bridge.profile import Profile
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.cleanrl import CleanRLAgent, recognize_cleanrl
from bridge.sources.torch.normalizers import statistics_question
from bridge.sources.torch.questions import bounds_lines
from bridge.sources.torch.saved_statistics import find_statistics

WeightShapes = Mapping[str, tuple[int, ...]]

_POLICY = re.compile(r"actor|policy|(^|[._])pi($|[._])", re.IGNORECASE)
_NOT_POLICY = re.compile(r"(?<!actor_)critic|value|target|optim|(^|[._])(v|vf|qf?\d)($|[._])", re.IGNORECASE)
_LOG_STD = re.compile(r"log_?(std|sigma)", re.IGNORECASE)
_LAYER_ENTRIES = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_FACTORY = "name the class or function that builds the network as source.factory; it is run"


@dataclass(frozen=True)
class _SavedLayer:
    """A layer in a state dict. It `reads` and `gives` so many values or channels."""

    name: str
    kind: str
    reads: int
    gives: int

    @property
    def is_norm(self) -> bool:
        return self.kind.endswith("_norm")

    @property
    def entry(self) -> dict[str, Any]:
        if self.kind == "conv":
            return {"conv": self.name, "stride": BLANK, "padding": BLANK}
        return {self.kind: self.name}


def ask_for_network(profile: Profile, checkpoint: TorchCheckpoint, *, is_torchrl: bool) -> MissingKeyError:
    """The question for a profile that has neither `factory` nor `layers`."""
    state_dicts = {} if is_torchrl else _state_dicts(profile, checkpoint)
    problem = f"{checkpoint.label} holds weights, but not what is done with them: {checkpoint.summary}."
    reason = f"{problem} So {_FACTORY}."
    keys = {"source.factory": f"{BLANK}  # file.py:name"}
    for root, shapes in state_dicts.items():
        if agent := recognize_cleanrl(shapes):
            reason = (
                f"{checkpoint.label} holds the weights of CleanRL's {agent.script}. The lines below follow that script "
                f"as published. If you changed the network, correct them, or {_FACTORY}."
            )
            keys = _cleanrl_lines(agent, shapes, checkpoint)
        elif lines := _drafted_lines(shapes):
            reason = (
                f"{problem} The layers below are put in order by their sizes: check that, and fill in each activation "
                f"(Identity for none). If the network does more, {_FACTORY}."
            )
            keys = lines
        else:
            continue
        alike = [other for other in state_dicts if other != root and state_dicts[other].keys() >= shapes.keys()]
        if alike:
            keys["source.weights"] = f"{BLANK}  # one of {listing([root, *alike])}"
        if question := statistics_question(profile, checkpoint, used=()):
            reason = f"{reason} {question.reason}"
            keys |= question.keys
        break

    kernels = [value for value in checkpoint.values.values() if isinstance(value, np.ndarray) and value.ndim == 4]
    if kernels:
        sensor = {"shape": [kernels[0].shape[1], BLANK, BLANK], "range": [0, BLANK]}
        keys["observations"] = f"{flow_yaml([sensor])}  # height, width, and the value of white in training"
    return MissingKeyError(reason, _not_stated(profile, keys))


def cleanrl_question(profile: Profile, checkpoint: TorchCheckpoint) -> MissingKeyError | None:
    """What CleanRL's script does outside the forward pass, for a profile that names the class of its agent."""
    source = profile.source
    if source.method or profile.wrappers is not None:
        return None
    for shapes in _state_dicts(profile, checkpoint).values():
        agent = recognize_cleanrl(shapes)
        if agent and agent.beyond_module:
            keys = {f"source.{key}": flow_yaml(agent.source[key]) for key in agent.beyond_module}
            keys |= bounds_lines(checkpoint)
            keys = _not_stated(profile, keys)
            if not keys:
                return None
            return MissingKeyError(f"What follows the network is as in CleanRL's {agent.script}.", keys)
    return None


def _not_stated(profile: Profile, lines: dict[str, str]) -> dict[str, str]:
    """Those of the lines whose keys the profile does not set yet."""
    missing = {}
    for key, value in lines.items():
        section, _, name = key.rpartition(".")
        owner = getattr(profile, section) if section else profile
        if name not in owner.model_fields_set:
            missing[key] = value
    return missing


def _state_dicts(profile: Profile, checkpoint: TorchCheckpoint) -> dict[str, WeightShapes]:
    """The innermost state dicts with layers, without any running statistics. The likeliest policy comes first."""
    statistics: set[str] = set()
    for one in find_statistics(checkpoint.values):
        statistics |= one.names
    found: dict[str, WeightShapes] = {}
    for root, names in checkpoint.networks(profile.source).items():
        shapes = {}
        for name, full_name in names.items():
            if full_name not in statistics:
                shapes[name] = np.shape(checkpoint.values[full_name])
        found[root] = shapes
    ranked = sorted(found, key=lambda root: (bool(_NOT_POLICY.search(root)), not _POLICY.search(root)))
    # Only the best is drafted: if that is no chain of layers, a critic's must not take its place.
    return {root: found[root] for root in ranked if found[root].keys() >= found[ranked[0]].keys()}


def _cleanrl_lines(agent: CleanRLAgent, shapes: WeightShapes, checkpoint: TorchCheckpoint) -> dict[str, str]:
    layers = agent.layers_for(shapes)
    keys = {"source.layers": flow_yaml(layers)}
    if BLANK in layers:
        keys["source.layers"] += f"  # The widths were changed. As published, it has {agent.activation}."
    keys |= {f"source.{key}": flow_yaml(value) for key, value in agent.source.items()}
    keys |= agent.lines
    if "bounds" in agent.source:
        keys |= bounds_lines(checkpoint)
    return keys


def _drafted_lines(shapes: WeightShapes) -> dict[str, str]:
    """Profile lines for a trunk of plain layers with heads. Empty if the weights are anything else."""
    layers = _saved_layers(shapes)
    if layers is None:
        return {}
    dueling = any("adv" in layer.name.lower() for layer in layers)
    ignored = []
    for layer in layers:
        if _NOT_POLICY.search(layer.name) and not (dueling and "val" in layer.name.lower()):
            ignored.append(layer.name)
    entries = _arrange([layer for layer in layers if layer.name not in ignored])
    if not entries:
        return {}

    keys = {"source.layers": flow_yaml(entries)}
    loose = [name for name in shapes if name.rpartition(".")[2] not in _LAYER_ENTRIES]
    log_stds = [name for name in loose if _LOG_STD.search(name)]
    if log_stds:
        keys["source.outputs"] = "mean"
        keys["source.log_std"] = flow_yaml(log_stds[0])
        keys["source.squash"] = f"{BLANK}  # none, or tanh if training squashed the sample"
    if unexplained := [name for name in loose if name not in log_stds[:1]]:
        comment = f"  # {listing(unexplained)} too, if the policy does not use that"
        keys["source.ignore_weights"] = flow_yaml([*ignored, BLANK]) + comment
    elif ignored:
        keys["source.ignore_weights"] = flow_yaml(ignored)
    return keys


def _saved_layers(shapes: WeightShapes) -> list[_SavedLayer] | None:
    """The layers in the order in which they were declared. None if one is of a kind that `layers` lacks."""
    layers = []
    for key, shape in shapes.items():
        name, _, entry = key.rpartition(".")
        if entry != "weight" or not name:
            if len(shape) > 1 and min(shape) > 1:  # Recurrent, noisy or attention weights.
                return None
        elif len(shape) == 1:
            kind = "batch_norm" if f"{name}.running_var" in shapes else "layer_norm"
            layers.append(_SavedLayer(name, kind, shape[0], shape[0]))
        elif len(shape) in (2, 4):
            layers.append(_SavedLayer(name, "linear" if len(shape) == 2 else "conv", shape[1], shape[0]))
        else:
            return None
    return layers


def _arrange(layers: list[_SavedLayer]) -> list[Any]:
    """The entries of `layers`: a trunk, and then any heads. Empty if some layer has no place."""
    if not layers:
        return []
    last = _first_layer(layers)
    entries: list[Any] = [last.entry]
    remaining = [layer for layer in layers if layer != last]
    while remaining:
        following = [layer for layer in remaining if _can_follow(layer, last)]
        if not following:
            return []
        norms = [layer for layer in following if layer.is_norm]
        if not norms and (heads := _heads(remaining, last)):
            return [*entries, BLANK, heads]
        # A norm is declared after the layer that it follows, though perhaps not at once.
        layer = norms[0] if norms and not last.is_norm else following[0]
        if not layer.is_norm or _has_gap(last, layer):
            entries.append(BLANK)  # For the activation.
        entries.append(layer.entry)
        remaining.remove(layer)
        last = layer
    return [*entries, BLANK]


def _first_layer(layers: list[_SavedLayer]) -> _SavedLayer:
    """The first convolution; or else the first layer that reads what no other gives; or else the first of all."""
    for layer in layers:
        if layer.kind == "conv":
            return layer
    given = {layer.gives for layer in layers if not layer.is_norm}
    for layer in layers:
        if layer.reads not in given:
            return layer
    return layers[0]


def _can_follow(layer: _SavedLayer, last: _SavedLayer) -> bool:
    """Whether `layer` takes as many values as `last` gives. A linear layer reads an image flattened."""
    flattens = layer.kind == "linear" and last.kind in ("conv", "batch_norm") and layer.reads % last.gives == 0
    return layer.reads == last.gives or flattens


def _has_gap(first: _SavedLayer, second: _SavedLayer) -> bool:
    """Whether the numbers of two members of a Sequential leave room for an activation between them."""
    numbers = [layer.name.rpartition(".")[2] for layer in (first, second)]
    return all(number.isdigit() for number in numbers) and int(numbers[1]) - int(numbers[0]) > 1


def _chains_after(trunk: _SavedLayer, layers: list[_SavedLayer]) -> list[list[_SavedLayer]]:
    """Group layers into chains that each start at the trunk: a layer or a Sequential. Empty if one fits in none."""
    chains: list[list[_SavedLayer]] = []
    for layer in layers:
        if chains and _continues(chains[-1][-1], layer):
            chains[-1].append(layer)
        elif _can_follow(layer, trunk):
            chains.append([layer])
        else:
            return []
    return chains


def _continues(previous: _SavedLayer, layer: _SavedLayer) -> bool:
    same_parent = previous.name.rpartition(".")[0] == layer.name.rpartition(".")[0]
    return same_parent and layer.reads == previous.gives


def _heads(remaining: list[_SavedLayer], trunk: _SavedLayer) -> dict[str, Any]:
    """The entry for the remaining layers as heads side by side. Empty if that is not what they are."""
    chains = _chains_after(trunk, remaining)
    # A chain that ends as wide as the trunk is more of the trunk.
    if len(chains) < 2 or any(chain[-1].gives == trunk.gives or chain[0].kind == "conv" for chain in chains):
        return {}
    first = chains[0][0]
    if first.gives == trunk.gives and "." not in first.name:  # So is a square layer that is in no Sequential.
        return {}
    heads = []
    for chain in chains:
        head: list[Any] = []
        for layer in chain:
            head += [layer.entry, BLANK]
        heads.append(head)
    advantages = [index for index, chain in enumerate(chains) if "adv" in chain[0].name.lower()]
    if len(chains) == 2 and len(advantages) == 1:
        advantage = heads.pop(advantages[0])
        value = heads.pop()
        return {"dueling": {"value": value[:-1], "advantage": advantage[:-1]}}  # Neither ends in an activation.
    return {"heads": heads}
