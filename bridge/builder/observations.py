"""From what Unity's sensors send to what the policy saw in training."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.builder.binding import SensorLink, bind, describe, input_width, own_sensors, sensor_shape
from bridge.errors import InputError, MissingKeyError, ObservationMismatchError
from bridge.findings import Finding
from bridge.policy import Input
from bridge.policy.layers import Affine, Linear, OneHot, Permute
from bridge.policy.network import join
from bridge.profile import Observation


class ObservationAdapter(nn.Module):
    """`pixel_ranges` and `layouts` hold, for each image sensor, how training saw it."""

    def __init__(self, inputs: Sequence[Input], sensors: Sequence[Observation] | None) -> None:
        super().__init__()
        self.inputs, self.sensors = tuple(inputs), tuple(own_sensors(inputs) if sensors is None else sensors)
        self.links, self.findings = bind(self.sensors, self.inputs)
        self.facts = [describe(link, inputs) for link in self.links] if sensors or len(inputs) > 1 else []
        self.pixel_ranges: dict[int, tuple[float, float]] = {}
        self.layouts: dict[int, str] = {}
        steps = {index: self._step(index, link) for link in self.links for index in link.sensors}
        self.steps = nn.ModuleList(steps.get(index, nn.Identity()) for index in range(len(self.sensors)))
        decoded = {index for link in self.links if link.one_hot for index in link.inputs if inputs[index].categories}
        self.decoders = nn.ModuleList(
            _index_decoder(one.categories) if index in decoded else nn.Identity() for index, one in enumerate(inputs)
        )

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        fed: dict[int, Tensor] = {}
        for link in self.links:
            parts = [self.steps[index](observations[index]) for index in link.sensors]
            if self._is_picture(link):
                picture = join(parts)
                fed[link.inputs[0]] = picture.permute(0, 2, 3, 1) if self._input(link).layout == "hwc" else picture
                continue
            flat, start = join([part.flatten(1) for part in parts]), 0
            for index in link.inputs:
                end = start + input_width(self.inputs[index], link.one_hot)
                piece = flat[:, start:end] if len(link.inputs) > 1 else flat
                fed[index], start = self.decoders[index](piece).reshape(-1, *self.inputs[index].shape), end
        return [fed[index] for index in range(len(self.inputs))]

    def examples(self, random: np.random.Generator, scales: Array) -> list[Array]:
        """One legal observation for each of `scales`, which is the spread of its unbounded values."""
        rows = len(scales)
        flat: list[Array] = [
            random.integers(0, 256, (rows, math.prod(sensor.shape))) / 255
            if len(sensor.shape) == 3
            else random.standard_normal((rows, math.prod(sensor.shape))) * scales[:, None]
            for sensor in self.sensors
        ]
        for link in self.links:
            if any(self.inputs[index].categories for index in link.inputs):
                self._make_indices_legal(link, flat, random)
        for index, sensor in enumerate(self.sensors):
            if sensor.categories:
                flat[index] = random.integers(0, sensor.categories, (rows, len(sensor.categories)))
        return [x.astype(np.float32).reshape(rows, *s.shape) for x, s in zip(flat, self.sensors, strict=True)]

    def _make_indices_legal(self, link: SensorLink, flat: list[Array], random: np.random.Generator) -> None:
        if any(self.sensors[index].categories for index in link.sensors):
            return
        joined, start = np.concatenate([flat[index] for index in link.sensors], 1), 0
        for one in (self.inputs[index] for index in link.inputs):
            end = start + input_width(one, link.one_hot)
            if one.categories:
                chosen = random.integers(0, one.categories, (len(joined), len(one.categories)))
                rows = [chosen[:, [at]] == np.arange(size) for at, size in enumerate(one.categories)]
                joined[:, start:end] = np.concatenate(rows, 1) if link.one_hot else chosen
            start = end
        for index in link.sensors:
            flat[index], joined = np.split(joined, [flat[index].shape[1]], 1)

    def _input(self, link: SensorLink) -> Input:
        return self.inputs[link.inputs[0]]

    def _is_picture(self, link: SensorLink) -> bool:
        """Whether image sensors feed an image, as opposed to flat values being reshaped."""
        images = all(len(self.sensors[index].shape) == 3 for index in link.sensors)
        return images and len(link.inputs) == 1 and self._input(link).layout is not None

    def _step(self, index: int, link: SensorLink) -> nn.Module:
        sensor, name = self.sensors[index], f"observations[{index}]"
        if len(sensor.shape) == 3 and not sensor.categories:
            return self._image_step(index, link)
        if sensor.range or sensor.layout:
            raise InputError(f"{name} has `range` or `layout`, which only an image, [C, H, W], takes. Remove the key.")
        if sensor.categories and sensor.shape != (len(sensor.categories),):
            raise InputError(f"{name}.categories needs one size for each of the sensor's values. Correct either.")
        if len(sensor.shape) == 2 == len(self._input(link).shape) and sensor.shape[1] != self._input(link).shape[1]:
            raise ObservationMismatchError(
                f"{name} is {list(sensor.shape)}, but the policy reads {self._input(link)}. Correct the shape."
            )
        return OneHot(sensor.categories) if sensor.categories else nn.Identity()

    def _image_step(self, index: int, link: SensorLink) -> nn.Module:
        sensor, one, name = self.sensors[index], self._input(link), f"observations[{index}]"
        steps = nn.Sequential()
        if self._is_picture(link):
            self._check_picture(index, link)
        elif sensor.layout is None and sensor.shape[0] > 1:
            raise MissingKeyError(
                f"{name} is an image, but the policy reads flat values, and does not record the order of the pixels.",
                {"observations": f"[{{shape: {list(sensor.shape)}, layout: hwc}}]  # or chw"},
            )
        elif sensor.layout == "hwc":
            steps.append(Permute(1, 2, 0))
        known = sensor.range or one.pixel_range
        low, high = self.pixel_ranges[index] = known or (0.0, 1.0)
        self.layouts[index] = sensor.layout or one.layout or "chw"
        if (low, high) != (0, 1):
            steps.append(Affine(high - low, low))
            self.facts.append(f"sensor {index}: Unity's 0..1 pixels become {low:g}..{high:g}")
        if not known:
            message = (
                f"The checkpoint does not say what pixel values training saw in sensor {index}, so Unity's 0..1 is "
                f"passed on as it is. If they were others, set {name}.range, such as [0, 255]."
            )
            self.findings.append(Finding("pixel-range-assumed", "warning", message))
        elif one.pixel_range not in (None, (low, high)):
            message = (
                f"{name}.range is [{low:g}, {high:g}], but the checkpoint says that the environment gave pixels of "
                f"{'..'.join(f'{end:g}' for end in one.pixel_range or ())}. Any scaling that the policy does itself is "
                "already in the model. Remove the key, unless the environment's space was declared wrongly."
            )
            self.findings.append(Finding("pixel-range-differs", "warning", message))
        return steps

    def _check_picture(self, index: int, link: SensorLink) -> None:
        sensor, one = self.sensors[index], self._input(link)
        if sensor.shape[1:] != sensor_shape(one)[1:]:
            raise ObservationMismatchError(
                f"observations[{index}] is {list(sensor.shape)}, but the policy reads {one}. Write an image as "
                f"[C, H, W], here {list(sensor_shape(one))}, and give the camera that size."
            )


def _index_decoder(categories: Sequence[int]) -> Linear:
    encoder = OneHot(categories)
    return Linear(torch.t(encoder.spread) * encoder.values)
