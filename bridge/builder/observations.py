"""From what Unity's sensors send to what the policy saw in training."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.builder.binding import (
    SensorLink,
    bind,
    check_categories,
    default_sensors,
    describe,
    doubt_numbered_keys,
    input_width,
    sensor_shape,
)
from bridge.builder.sensor_values import sensor_bounds
from bridge.errors import InputError, MissingKeyError, ObservationMismatchError
from bridge.findings import Finding
from bridge.policy import Input
from bridge.policy.inputs import within_bounds
from bridge.policy.network import join, split
from bridge.policy.steps import Affine, OneHot, Permute
from bridge.profile import Observation


class ObservationAdapter(nn.Module):
    """Regroups, rescales and reorders the sensors' values into the policy's inputs.

    `pixel_ranges` and `layouts` hold, for each image sensor, how training saw it.
    """

    def __init__(self, inputs: Sequence[Input], sensors: Sequence[Observation] | None) -> None:
        super().__init__()
        self.inputs = tuple(inputs)
        self.sensors = tuple(default_sensors(inputs) if sensors is None else sensors)
        self.links, self.findings = bind(self.sensors, self.inputs)
        if sensors is None:
            self.findings += doubt_numbered_keys(self.sensors)
        self.facts: list[str] = []
        if sensors or len(inputs) > 1:
            self.facts = [describe(link, inputs) for link in self.links]
        self.pixel_ranges: dict[int, tuple[float, float]] = {}
        self.layouts: dict[int, str] = {}
        self.sensor_steps = nn.ModuleList(nn.Identity() for _ in self.sensors)
        self.input_steps = nn.ModuleList(nn.Identity() for _ in self.inputs)
        for link in self.links:
            for index in link.sensors:
                self.sensor_steps[index] = self._sensor_step(index, link)
            check_categories(link, self.sensors, self.inputs)
            for index in link.inputs:
                if self._has_one_hots(link) and inputs[index].categories:
                    self.input_steps[index] = _OneHotsToIndices(inputs[index].categories)
        self.bounds = sensor_bounds(self)

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        """One tensor for each of the policy's inputs, from one for each sensor."""
        results: dict[int, Tensor] = {}
        for link in self.links:
            parts = [self.sensor_steps[index](observations[index]) for index in link.sensors]
            if self.is_picture(link):
                picture = join(parts)
                if self._input(link).layout == "hwc":
                    picture = picture.permute(0, 2, 3, 1)
                results[link.inputs[0]] = picture
                continue
            flat = join([part.flatten(1) for part in parts])
            widths = [input_width(self.inputs[index], one_hot=self._has_one_hots(link)) for index in link.inputs]
            for index, piece in zip(link.inputs, split(flat, widths), strict=True):
                results[index] = self.input_steps[index](piece).reshape(-1, *self.inputs[index].shape)
        return [results[index] for index in range(len(self.inputs))]

    def examples(self, random: np.random.Generator, scales: Array) -> list[Array]:
        """One legal observation for each of `scales`, which is the spread of its unbounded values."""
        agents = len(scales)
        flat: list[Array] = []
        for sensor in self.sensors:
            shape = (agents, math.prod(sensor.shape))
            if len(sensor.shape) == 3:
                flat.append(random.integers(0, 256, shape) / 255)
            else:
                flat.append(random.standard_normal(shape) * scales[:, None])
        for link in self.links:
            if any(self.inputs[index].categories for index in link.inputs):
                self._make_indices_legal(link, flat, random)
        observations = []
        for values, sensor in zip(flat, self.sensors, strict=True):
            if sensor.categories:
                values = random.integers(0, sensor.categories, (agents, len(sensor.categories)))
            observations.append(values.astype(np.float32).reshape(agents, *sensor.shape))
        return [self.within_bounds(index, values) for index, values in enumerate(observations)]

    def within_bounds(self, index: int, values: Array) -> Array:
        """Made-up values for a sensor, changed where the policy's observation space does not allow them."""
        if index not in self.bounds:
            return values
        return within_bounds(values, *self.bounds[index]).astype(np.float32)

    def _make_indices_legal(self, link: SensorLink, flat: list[Array], random: np.random.Generator) -> None:
        """Put random indices, or their one-hots, in those columns of the sensors' `flat` values that feed indices."""
        if any(self.sensors[index].categories for index in link.sensors):
            return
        joined = np.concatenate([flat[index] for index in link.sensors], 1)
        start = 0
        for index in link.inputs:
            categories = self.inputs[index].categories
            end = start + input_width(self.inputs[index], one_hot=link.one_hot)
            if categories:
                values = random.integers(0, categories, (len(joined), len(categories)))
                if link.one_hot:
                    one_hots = [values[:, [column]] == np.arange(size) for column, size in enumerate(categories)]
                    values = np.concatenate(one_hots, 1)
                joined[:, start:end] = values
            start = end
        for index in link.sensors:
            flat[index], joined = np.split(joined, [flat[index].shape[1]], 1)

    def _input(self, link: SensorLink) -> Input:
        return self.inputs[link.inputs[0]]

    def is_picture(self, link: SensorLink) -> bool:
        """Whether image sensors feed an image, as opposed to flat values being reshaped."""
        images = all(len(self.sensors[index].shape) == 3 for index in link.sensors)
        return images and len(link.inputs) == 1 and self._input(link).layout is not None

    def _passes_indices(self, link: SensorLink) -> bool:
        """Whether the sensors send just the indices that the policy reads, so that no one-hots need come between."""
        sent = [self.sensors[index].categories for index in link.sensors]
        read = [self.inputs[index].categories for index in link.inputs]
        return all(sent) and all(read) and list(itertools.chain(*sent)) == list(itertools.chain(*read))

    def _has_one_hots(self, link: SensorLink) -> bool:
        return link.one_hot and not self._passes_indices(link)

    def _sensor_step(self, index: int, link: SensorLink) -> nn.Module:
        """What turns one sensor's values into its share of the link's inputs."""
        sensor = self.sensors[index]
        name = f"observations[{index}]"
        if len(sensor.shape) == 3 and not sensor.categories:
            return self._image_step(index, link)
        if sensor.range or sensor.layout:
            raise InputError(f"{name} has `range` or `layout`, which only an image, [C, H, W], takes. Remove the key.")
        if sensor.categories and sensor.shape != (len(sensor.categories),):
            raise InputError(f"{name}.categories needs one size for each of the sensor's values. Correct either.")
        input_shape = self._input(link).shape
        are_buffers = len(sensor.shape) == 2 and len(input_shape) == 2
        if are_buffers and sensor.shape[1] != input_shape[1]:
            raise ObservationMismatchError(
                f"{name} is {list(sensor.shape)}, but the policy reads {self._input(link)}. Correct the shape."
            )
        if sensor.categories and not self._passes_indices(link):
            return OneHot(sensor.categories)
        return nn.Identity()

    def _image_step(self, index: int, link: SensorLink) -> nn.Module:
        """What gives an image sensor the pixel order and range of training. Warns of whatever it assumes."""
        sensor, one = self.sensors[index], self._input(link)
        name = f"observations[{index}]"
        steps = nn.Sequential()
        if self.is_picture(link):
            self._check_picture(index, link)
        elif sensor.layout is None and sensor.shape[0] > 1:
            raise MissingKeyError(
                f"{name} is an image, but the policy reads flat values, and does not record the order of the pixels.",
                {"observations": f"[{{shape: {list(sensor.shape)}, layout: hwc}}]  # or chw"},
            )
        elif sensor.layout == "hwc":
            steps.append(Permute(1, 2, 0))
        known = sensor.range or one.pixel_range
        low, high = known or (0.0, 1.0)
        self.pixel_ranges[index] = (low, high)
        self.layouts[index] = sensor.layout or one.layout or "chw"
        if sensor.layout is None and one.layout_guessed and len(set(one.shape)) == 1 and one.size > 1:
            message = (
                f"Training saw {list(one.shape)}, which does not show where the channels are, so sensor {index} "
                f"is passed on as {self.layouts[index].upper()}. Set {name}.layout to chw or hwc, as the environment "
                "gave it."
            )
            self.findings.append(Finding("layout-assumed", "warning", message))
        if (low, high) != (0, 1):
            steps.append(Affine(high - low, low))
            self.facts.append(f"sensor {index}: Unity's 0..1 pixels become {low:g}..{high:g}")
        if not known:
            message = (
                f"The checkpoint does not say what pixel values training saw in sensor {index}, so Unity's 0..1 is "
                f"passed on as it is. If they were others, set {name}.range, such as [0, 255]."
            )
            self.findings.append(Finding("pixel-range-assumed", "warning", message))
        elif one.pixel_range and one.pixel_range != (low, high):
            message = (
                f"{name}.range is [{low:g}, {high:g}], but the checkpoint says that the environment gave pixels of "
                f"{one.pixel_range[0]:g}..{one.pixel_range[1]:g}. Any scaling that the policy does itself is "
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


class _OneHotsToIndices(nn.Module):
    """[batch, sum(categories)] becomes [batch, len(categories)], at a cost that grows no faster than the input."""

    def __init__(self, categories: Sequence[int]) -> None:
        super().__init__()
        # Each run of equal sizes is one dense layer: its size, and how long it is.
        self.runs = [(size, len(list(run))) for size, run in itertools.groupby(categories)]

    def forward(self, x: Tensor) -> Tensor:
        indices = []
        parts = split(x, [size * count for size, count in self.runs])
        for (size, count), part in zip(self.runs, parts, strict=True):
            indices.append(part.reshape(-1, count, size) @ torch.arange(size, dtype=x.dtype))
        return join(indices)
