"""Reading the containers and layers that skrl's settings declare, and giving them their weights."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from bridge.checkpoints.settings import RunSettings
from bridge.policy.layers import Conv
from bridge.policy.weights import Weights
from bridge.sources.isaac_lab.messages import (
    custom_network,
    settings_mismatch,
)
from bridge.sources.isaac_lab.networks import on_all_edges
from bridge.sources.skrl.network import (
    ACTIVATIONS,
    OBSERVATION_NAMES,
    Container,
    ContainerNetwork,
    container_activation,
    parse_expression,
)

# Each kind of layer, with the names of its arguments where they are given as a list.
_POSITIONAL_ARGUMENTS = {
    "linear": ("out_features", "bias"),
    "conv2d": ("out_channels", "kernel_size", "stride", "padding", "bias"),
    "flatten": ("start_dim", "end_dim"),
}
_CONV_ARGUMENTS = (*_POSITIONAL_ARGUMENTS["conv2d"], "in_channels", "features", "strides", "use_bias")


def declared_network(weights: Weights, settings: RunSettings, role: str) -> tuple[ContainerNetwork, list[str]]:
    """Build a model's `network`, its head and its `output`. Also returns facts about them."""
    models = settings.section("models")
    shared = not models.flag("separate", default=True)
    entries, output_text = _network_and_output(models.section(role))
    if shared:  # All roles run the network of the first.
        first_role = next(name for name in models.values if name != "separate")
        entries, _ = _network_and_output(models.section(first_role))

    names = [*OBSERVATION_NAMES, "OBSERVATION_SPACE"]
    containers = []
    facts: list[str] = []
    for entry in entries:
        name = entry.text("name")
        expression = parse_expression(entry.text("input"), names, f"{entry.prefix}input in {entry.label}")
        layers = _layers(weights.under(f"{name}_container"), entry, facts)
        containers.append(Container(name, expression, layers))
        names.append(name)
    last = containers[-1]
    output = parse_expression(output_text or last.name, [*names, "ACTIONS", "ONE"], f"the output in {settings.label}")

    # An output that reads ACTIONS or ONE asks for one more linear layer. Only a shared model keeps that by itself.
    own_head: nn.Module = nn.Identity()
    if output.variables & {"ACTIONS", "ONE"}:
        head = weights.under(f"{role}_layer" if shared else f"{last.name}_container.{len(last.layers)}")
        if not head:
            raise settings_mismatch(settings, weights.label, f"they have no {head.prefix}weight")
        if shared:
            own_head = head.linear()
        else:
            last.layers.append(head.linear())
    return ContainerNetwork(containers, own_head, output), facts


def _network_and_output(model: RunSettings) -> tuple[list[RunSettings], str]:
    """The settings of each container of a model, and the text of its output expression."""
    if not model.get("network") and model.get("hiddens") is not None:
        return _before_release_1_3(model)
    entries = model.items("network")
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise model.invalid("network", "a list of containers")
    containers = [RunSettings(entry, model.label, f"{model.prefix}network.") for entry in entries]
    return containers, model.text("output", "")


def _before_release_1_3(model: RunSettings) -> tuple[list[RunSettings], str]:
    """Older settings describe one MLP, which is written here as a container."""
    entry = {
        "name": "net",
        "input": model.text("input_shape", "STATES"),
        "layers": model.items("hiddens"),
        "activations": model.get("hidden_activation", []),
    }
    scale = model.number("output_scale", 1.0)
    output = f"{scale} * {model.text('output_activation', '')}({model.text('output_shape', 'ACTIONS')})"
    return [RunSettings(entry, model.label, model.prefix)], output


def _layers(weights: Weights, entry: RunSettings, facts: list[str]) -> nn.Sequential:
    """Each layer and each activation that skrl knows takes one place in the container. Adds to `facts`."""
    definitions = entry.items("layers")
    layers = nn.Sequential()
    for definition, name in zip(definitions, _activation_names(entry, len(definitions)), strict=True):
        layer = _layer(definition, weights.under(len(layers)), entry)
        layers.append(layer)
        if isinstance(layer, nn.Flatten) or not name:
            continue
        fact = f"skrl does not know the activation {name}, and trained without one"
        if str(name).lower() in ACTIVATIONS:
            layers.append(container_activation(name.lower()))
        elif fact not in facts:
            facts.append(fact)
    return layers


def _activation_names(entry: RunSettings, layer_count: int) -> list[Any]:
    """One for each layer. `activations` may hold that many, one for all, or none."""
    stated = entry.get("activations", [])
    names = [stated] if isinstance(stated, str) else list(stated)
    if not names:
        return [""] * layer_count
    if len(names) == 1:
        return names * layer_count
    if len(names) != layer_count:
        raise entry.invalid("activations", f"one name, or one for each of the {layer_count} layers,")
    return names


def _layer(definition: Any, weights: Weights, entry: RunSettings) -> nn.Module:
    """A layer is a width, the word `flatten`, or its kind with its arguments in a list or by name."""
    if isinstance(definition, str):
        return nn.Flatten()
    kind, arguments = "linear", definition
    if isinstance(definition, dict) and definition:
        kind, arguments = next(iter(definition.items()))
    if kind not in _POSITIONAL_ARGUMENTS:
        raise custom_network(weights.label, f"a layer of the kind {kind}")
    positional = _POSITIONAL_ARGUMENTS[kind]
    if isinstance(arguments, list):
        arguments = dict(zip(positional, arguments, strict=False))
    elif not isinstance(arguments, dict):
        arguments = {positional[0]: arguments}
    if kind == "flatten":
        return nn.Flatten(**arguments)

    width = arguments.get(positional[0], arguments.get("features"))
    is_named = isinstance(width, str)  # Such as ACTIONS, which only the spaces would give a number.
    if "weight" not in weights or not (is_named or width == weights.output_size):
        raise settings_mismatch(entry, weights.label, f"they have no {weights.prefix}weight of {width} outputs")
    if kind == "linear":
        return weights.linear()
    return _convolution(arguments, weights)


def _convolution(arguments: Mapping[str, Any], weights: Weights) -> Conv:
    if unknown := sorted(set(arguments) - set(_CONV_ARGUMENTS)):
        raise custom_network(weights.label, f"a convolution with {unknown[0]}")
    stride = arguments.get("stride") or arguments.get("strides", 1)
    padding = arguments.get("padding", 0)
    if str(padding).lower() == "valid":
        return weights.conv(stride)
    if str(padding).lower() == "same":
        height, width = weights.array("weight", 4).shape[2:]
        return weights.conv(stride, ((width - 1) // 2, width // 2, (height - 1) // 2, height // 2))
    return weights.conv(stride, on_all_edges(padding))
