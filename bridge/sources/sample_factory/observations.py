"""The observation space, pieced together from the weights and the profile, and the scaling ahead of the encoders."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge.errors import InputError, MissingKeyError, ObservationMismatchError
from bridge.policy import Input, Policy
from bridge.policy.steps import Affine, Normalize, Step
from bridge.policy.weights import Weights
from bridge.profile import Observation, Profile
from bridge.sources.sample_factory.encoders import Encoder, build_encoder, in_features, out_features

# The key of an observation that is no Dict, and the only one that obs_scale and obs_subtract_mean apply to.
_MAIN_KEY = "obs"
# Constants of Sample Factory's normalizer, which its config does not hold.
_EPSILON, _CLIP = 1e-5, 5.0
_USUAL_SIDES = (84, 64, 128, 96)


def build_encoders(
    weights: Weights, statistics: Weights, config: Mapping[str, Any], profile: Profile
) -> dict[str, Encoder]:
    """Rebuild the encoder of each key of the observation, in Sample Factory's order."""
    keys = {name.partition(".")[0] for name in (*weights.names, *statistics.names)}
    if not config.get("encoder_mlp_layers", True):  # A vector then has no weights to show its key.
        for sensor in profile.read_sensors:
            if sensor.key and len(sensor.shape) == 1 and not sensor.key.isdigit():
                keys.add(sensor.key)
    return {key: build_encoder(weights.under(key), config) for key in sorted(keys or {_MAIN_KEY})}


def policy_inputs(
    encoders: Mapping[str, Encoder], statistics: Weights, config: Mapping[str, Any], features: int, profile: Profile
) -> tuple[Input, ...]:
    """Work out what each encoder reads. `features` is the width that the layer after them reads."""
    shapes = _shapes(encoders, statistics, features, profile)
    _check_width(encoders, shapes, features, statistics.label)
    subtract, scale = _scaling(config)
    inputs = []
    for key, encoder in encoders.items():
        name = "" if list(encoders) == [_MAIN_KEY] else key
        if not encoder.windows:
            inputs.append(Input(shapes[key], name))
            continue
        # Only a scale that was made for bytes shows the pixel values that training saw.
        in_bytes = key == _MAIN_KEY and 254 <= scale + subtract <= 256
        inputs.append(Input(shapes[key], name, layout="chw", pixel_range=(0, 255) if in_bytes else None))
    return tuple(inputs)


def with_normalizer(policy: Policy, statistics: Weights, config: Mapping[str, Any]) -> Policy:
    """Put Sample Factory's scaling, and then its running normalizer, ahead of the network."""
    subtract, scale = _scaling(config)
    steps, facts = [], []
    for one in policy.inputs:
        key = one.key or _MAIN_KEY
        own: list[Step] = []
        if key == _MAIN_KEY and (subtract, scale) != (0, 1):
            if not (math.isfinite(subtract) and scale and math.isfinite(1 / scale)):
                message = f"The config's obs_scale is {scale}, and its obs_subtract_mean {subtract}. Copy it again."
                raise InputError(message, code="damaged-file")
            own.append(Affine(1 / scale, -subtract / scale))
            facts.append(f"observations are scaled as (x - {subtract:g}) / {scale:g}")
        if moments := statistics.under(key):
            std = np.sqrt(moments.take("running_var").numpy() + _EPSILON)
            own.append(Normalize(moments.take("running_mean").numpy(), std, _CLIP, origin="the input normalizer"))
        steps.append(own)
    if statistics:
        facts.append(f"the input normalizer is baked in, with clipping at {_CLIP:g}")
    return policy.with_steps(steps, facts=facts)


def _scaling(config: Mapping[str, Any]) -> tuple[float, float]:
    return float(config.get("obs_subtract_mean", 0)), float(config.get("obs_scale", 1))


def _shapes(
    encoders: Mapping[str, Encoder], statistics: Weights, features: int, profile: Profile
) -> dict[str, tuple[int, ...]]:
    """The shape of each key: from its statistics, or else from its encoder, or else from the profile's sensors."""
    sensors = profile.read_sensors
    shapes: dict[str, tuple[int, ...]] = {}
    for key, encoder in encoders.items():
        named = [sensor for sensor in sensors if sensor.key == key]
        if statistics.under(key):
            shapes[key] = statistics.under(key).array("running_mean").shape
        elif encoder.windows:
            candidates = named or [sensor for sensor in sensors if not sensor.key]
            chosen = _image_sensor(key, encoder, candidates, statistics.label, needs_key=len(encoders) > 1)
            sensors = [sensor for sensor in sensors if sensor is not chosen]
            shapes[key] = (encoder.in_channels, *chosen.shape[1:])
        elif width := in_features(encoder.mlp):
            shapes[key] = (width,)
        elif len(encoders) == 1:
            shapes[key] = (features,)
        else:
            shapes[key] = (sum(math.prod(sensor.shape) for sensor in named) * profile.source.frame_stack,)
    return shapes


def _image_sensor(
    key: str, encoder: Encoder, sensors: Sequence[Observation], label: str, *, needs_key: bool
) -> Observation:
    """The first image among `sensors` that fits the encoder, whose weights do not record the image's size."""
    images = [sensor for sensor in sensors if len(sensor.shape) == 3]
    wanted = in_features(encoder.mlp)
    for image in images:
        if encoder.in_channels % image.shape[0] == 0 and encoder.conv_output_size(*image.shape[1:]) == wanted:
            return image
    if images and wanted is None and encoder.conv_output_size(*images[0].shape[1:]):
        return images[0]

    sides = [side for side in range(1, 1025) if encoder.conv_output_size(side, side) == wanted]
    hint, side = "", _USUAL_SIDES[0]
    if sides:
        hint = f" A square one would have a side of {sides[0]} to {sides[-1]}."
        usual_sides = [usual for usual in _USUAL_SIDES if usual in sides]
        side = usual_sides[0] if usual_sides else sides[len(sides) // 2]
    if images:
        raise ObservationMismatchError(
            f"The image {list(images[0].shape)} does not fit the encoder for `{key}` in {label}, which takes "
            f"{encoder.in_channels} channels.{hint} Correct its shape under `observations`."
        )
    entry = f"shape: [{encoder.in_channels}, {side}, {side}]"
    if needs_key:
        entry += f", key: {key}"
    reason = f"{label} does not record the size of the image `{key}`.{hint} List all the agent's sensors."
    raise MissingKeyError(reason, {"observations": f"[{{{entry}, range: [0, 255]}}]"})


def _check_width(
    encoders: Mapping[str, Encoder], shapes: Mapping[str, tuple[int, ...]], features: int, label: str
) -> None:
    total = 0
    for key, encoder in encoders.items():
        if width := out_features(encoder.mlp):
            total += width
        elif encoder.windows:
            total += encoder.conv_output_size(*shapes[key][1:])
        else:
            total += shapes[key][0]
    if total != features:
        raise MissingKeyError(
            f"The encoders in {label} give {total} features for the keys {', '.join(encoders)}, and the "
            f"next layer reads {features}. A key without weights leaves no trace, so list each with its shape.",
            {"observations": "[{shape: [8], key: position}, {shape: [3], key: velocity}]"},
        )
