"""The way back, from a policy's inputs to what Unity's sensors would send for them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bridge.arrays import Array
from bridge.builder.binding import SensorLink
from bridge.errors import InputError
from bridge.policy.steps import OneHot

if TYPE_CHECKING:
    from bridge.builder.observations import ObservationAdapter


def as_sensed(adapter: "ObservationAdapter", inputs: Sequence[Array]) -> list[Array]:
    """Turn one [rows, *shape] array for each input into one for each sensor. A sensor that is not read gets zeros."""
    rows = len(inputs[0])
    results = [np.zeros((rows, *sensor.shape)) for sensor in adapter.sensors]
    for link in adapter.links:
        for index, values in zip(link.sensors, _split_among_sensors(adapter, link, inputs), strict=True):
            sensor = adapter.sensors[index]
            if sensor.categories:
                one_hots = np.split(values, np.cumsum(sensor.categories)[:-1], 1)
                values = np.stack([part.argmax(1) for part in one_hots], 1)
            elif index in adapter.pixel_ranges:
                if adapter.layouts[index] == "hwc" and not adapter.is_picture(link):
                    values = values.reshape(rows, *sensor.shape[1:], sensor.shape[0]).transpose(0, 3, 1, 2)
                black, white = adapter.pixel_ranges[index]
                values = (values - black) / (white - black)
            results[index] = values.reshape(rows, *sensor.shape)
    return results


def sensor_bounds(adapter: "ObservationAdapter") -> dict[int, tuple[Array, Array, Array]]:
    """Find the low and the high of each sensor that has any, and which of its values are whole numbers."""
    limits = []
    for one in adapter.inputs:
        low, high = (-np.inf, np.inf) if one.bounds is None or one.pixel_range else one.bounds
        is_whole = one.whole and not one.pixel_range
        # As three rows of one batch, they take the same way back to the sensors as observations do.
        rows = [np.broadcast_to(row, one.shape) for row in (low, high, float(is_whole))]
        limits.append(np.stack(rows))
    sensed = as_sensed(adapter, limits)

    bounds = {}
    for link in adapter.links:
        indices_only = all(adapter.inputs[index].categories for index in link.inputs)
        for index in link.sensors:
            sensor = adapter.sensors[index]
            if sensor.categories or indices_only:
                continue
            low, high, whole = sensed[index]
            if sensor.low is not None:
                low = _profile_bound(sensor.low, sensor.shape, f"observations[{index}].low")
            if sensor.high is not None:
                high = _profile_bound(sensor.high, sensor.shape, f"observations[{index}].high")
            if np.isfinite(low).any() or np.isfinite(high).any():
                bounds[index] = (low, high, whole == 1)
    return bounds


def _split_among_sensors(adapter: "ObservationAdapter", link: SensorLink, inputs: Sequence[Array]) -> list[Array]:
    """Each sensor's share of a link's inputs: channels of a picture, or else flat values."""
    sensors = [adapter.sensors[index] for index in link.sensors]
    if adapter.is_picture(link):
        one = adapter.inputs[link.inputs[0]]
        picture = inputs[link.inputs[0]].reshape(-1, *one.shape).astype(np.float64)
        if one.layout == "hwc":
            picture = picture.transpose(0, 3, 1, 2)
        return np.split(picture, np.cumsum([sensor.shape[0] for sensor in sensors])[:-1], 1)
    parts = []
    for index in link.inputs:
        one = adapter.inputs[index]
        flat = inputs[index].reshape(len(inputs[index]), one.size).astype(np.float64)
        if one.categories and link.one_hot:
            one_hots = OneHot(one.categories).numpy(flat)
            # An infinite bound stays one, so that it asks nothing of the one-hots.
            flat = np.where(np.isinf(flat[:, :1]), flat[:, :1], one_hots)
        parts.append(flat)
    widths = [sensor.width for sensor in sensors]
    return np.split(np.concatenate(parts, 1), np.cumsum(widths)[:-1], 1)


def _profile_bound(values: float | Sequence[float], shape: tuple[int, ...], setting: str) -> Array:
    """A bound from the profile, in the sensor's `shape`."""
    flat = np.ravel(values)
    if len(flat) not in (1, math.prod(shape)):
        raise InputError(f"{setting} has {len(flat)} values. Give one, or one for each of the sensor's.")
    return np.broadcast_to(flat, math.prod(shape)).reshape(shape)
