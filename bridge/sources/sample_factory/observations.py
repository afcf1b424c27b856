"""The observation space, pieced together from the weights and the profile, and the scaling ahead of the encoders."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.policy import Input
from bridge.policy.layers import Affine, Normalize
from bridge.policy.weights import Weights
from bridge.profile import Observation, Profile
from bridge.sources.sample_factory.encoders import Encoder, encoder

LONE_KEY = "obs"
# Constants of Sample Factory's normalizer, which its config does not hold.
_EPSILON, _CLIP = 1e-5, 5.0


@dataclass(frozen=True)
class Sensing:
    """Each input, the module from it to its features, and what was baked in."""

    inputs: tuple[Input, ...]
    modules: tuple[nn.Module, ...]
    facts: tuple[str, ...]


def sensing(encoders: Weights, moments: Weights, config: Mapping[str, Any], features: int, profile: Profile) -> Sensing:
    """`features` is the width that the next layer reads."""
    sensors = profile.read_sensors
    keys = {name.partition(".")[0] for name in (*encoders.names, *moments.names)}
    if not config.get("encoder_mlp_layers", True):  # A vector then has no weights to show its key.
        keys |= {one.key for one in sensors if one.key and len(one.shape) == 1 and not one.key.isdigit()}
    parts = {key: encoder(encoders.under(key), config) for key in sorted(keys or {LONE_KEY})}
    shapes: dict[str, tuple[int, ...]] = {}
    for key, part in parts.items():
        named = [one for one in sensors if one.key == key]
        if moments.under(key):
            shapes[key] = moments.under(key).array("running_mean").shape
        elif part.windows:
            free = named or [one for one in sensors if not one.key]
            chosen = _image_sensor(key, part, free, len(parts) > 1, encoders.label)
            sensors = [one for one in sensors if one is not chosen]
            shapes[key] = (part.first or 0, *chosen.shape[1:])
        else:
            sent = sum(math.prod(one.shape) for one in named) * profile.source.frame_stack
            shapes[key] = (part.first or (features if len(parts) == 1 else sent),)
    _check_width(parts, shapes, features, encoders.label)
    subtract, scale = float(config.get("obs_subtract_mean", 0)), float(config.get("obs_scale", 1))
    scaled = LONE_KEY in parts and (subtract, scale) != (0, 1)
    if scaled and not (math.isfinite(subtract) and math.isfinite(1 / scale)):
        raise ValueError("obs_scale or obs_subtract_mean is no number")
    inputs, modules = [], []
    for key, part in parts.items():
        steps: list[nn.Module] = []
        if scaled and key == LONE_KEY:
            steps.append(Normalize(subtract, scale) if subtract else Affine(1 / scale))
        if own := moments.under(key):
            own.optional("count")
            steps.append(
                Normalize(own.take("running_mean"), np.sqrt(own.take("running_var").numpy() + _EPSILON), _CLIP)
            )
        modules.append(nn.Sequential(*steps, part.module))
        # Only a scale that was made for bytes shows the pixel values that training saw.
        in_bytes = part.windows and key == LONE_KEY and 254 <= scale + subtract <= 256
        name = "" if list(parts) == [LONE_KEY] else key
        inputs.append(Input(shapes[key], name, (), "chw" if part.windows else None, (0, 255) if in_bytes else None))
    facts = [f"observations are scaled as (x - {subtract:g}) / {scale:g}"] * scaled
    facts += [f"the input normalizer is baked in, with clipping at {_CLIP:g}"] * bool(moments)
    return Sensing(tuple(inputs), tuple(modules), tuple(facts))


def _image_sensor(key: str, part: Encoder, sensors: Sequence[Observation], keyed: bool, label: str) -> Observation:
    images = [one for one in sensors if len(one.shape) == 3]
    for one in images:
        if (part.first or 0) % one.shape[0] == 0 and part.flat_size(*one.shape[1:]) == (part.flat or -1):
            return one
    if images and part.flat is None and part.flat_size(*images[0].shape[1:]):
        return images[0]
    sides = [side for side in range(1, 1025) if part.flat_size(side, side) == part.flat]
    side = next((side for side in (84, 64, 128, 96) if side in sides), sides[len(sides) // 2] if sides else 84)
    hint = f" A square one would have a side of {sides[0]} to {sides[-1]}." if sides else ""
    if images:
        raise InputError(
            f"The image {list(images[0].shape)} does not fit the encoder for `{key}` in {label}, which takes "
            f"{part.first} channels.{hint} Correct its shape under `observations`.",
            code="observation-mismatch",
        )
    entry = f"shape: [{part.first}, {side}, {side}]{f', key: {key}' * keyed}, range: [0, 255]"
    reason = f"{label} does not record the size of the image `{key}`.{hint} List all the agent's sensors."
    raise MissingKeyError(reason, {"observations": f"[{{{entry}}}]"})


def _check_width(
    parts: Mapping[str, Encoder], shapes: Mapping[str, tuple[int, ...]], features: int, label: str
) -> None:
    widths = {
        key: part.width or (part.flat_size(*shapes[key][1:]) if part.windows else shapes[key][0])
        for key, part in parts.items()
    }
    if sum(widths.values()) != features:
        raise MissingKeyError(
            f"The encoders in {label} give {sum(widths.values())} features for the keys {', '.join(parts)}, and the "
            f"next layer reads {features}. A key without weights leaves no trace, so list each with its shape.",
            {"observations": "[{shape: [8], key: position}, {shape: [3], key: velocity}]"},
        )
