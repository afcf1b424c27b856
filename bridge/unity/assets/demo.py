"""Recorded demonstrations: protobuf messages that hold a header, then what the agent observed and did at each step."""

import contextlib
import math
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bridge.behavior import Behavior, Sensor
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.runtimes.targets import MLAGENTS, find_project, installed_versions
from bridge.unity.assets.wire import Message, delimited
from bridge.unity.player.images import ImageLayout

MAX_DEMO_BYTES = 2 << 30
MAX_RECORDS = 10_000_000
MAX_STEPS = 256
MAX_VALUES = 1 << 24

_BRAIN_OFFSET = 33
# Field numbers, by message.
_META_VERSION, _META_STEPS = 1, 3
_BRAIN_OLD_SIZES, _BRAIN_OLD_TYPE, _BRAIN_NAME, _BRAIN_SPEC = 3, 6, 7, 9
_SPEC_CONTINUOUS, _SPEC_BRANCHES = 1, 3
_RECORD_INFO, _RECORD_ACTION = 1, 2
_INFO_MASK, _INFO_OBSERVATIONS = 11, 13
_ACTION_OLD, _ACTION_CONTINUOUS, _ACTION_DISCRETE = 1, 6, 7
_SHAPE, _PNG, _FLOATS, _CHANNEL_MAP, _DIMENSIONS, _NAME = 1, 3, 4, 5, 6, 8
# Dimension properties: 2 marks an axis of the picture, and 1 the channels.
_CHANNELS_FIRST, _CHANNELS_LAST = (1, 2, 2), (2, 2, 1)
# Where a PNG's header has its width and height.
_PNG_SIZE = slice(16, 24)


class Demo:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._data = memoryview(read_bytes(path, MAX_DEMO_BYTES))
        with self._reading():
            if self._data[0] >= _BRAIN_OFFSET:
                raise ValueError("it does not start with a demo's header")
            meta = Message(delimited(self._data, 0)[0])
            if meta.integer(_META_VERSION) not in (0, 1):
                raise ValueError(f"its format is {meta.integer(_META_VERSION)}, not 0 or 1")
            brain, position = delimited(self._data, _BRAIN_OFFSET)
            self._brain = Message(brain)
            self._starts = self._find_records(position, meta.integer(_META_STEPS))
            self._sensors = tuple(map(_sensor, self._observations(self._starts[0])))

    def behavior(self) -> Behavior:
        with self._reading():
            spec = self._brain.message(_BRAIN_SPEC)
            continuous, branches = spec.integer(_SPEC_CONTINUOUS), spec.integers(_SPEC_BRANCHES)
            if not continuous and not branches:
                sizes = self._brain.integers(_BRAIN_OLD_SIZES)
                continuous, branches = (sum(sizes[:1]), ()) if self._brain.integer(_BRAIN_OLD_TYPE) else (0, sizes)
            if min((continuous, *branches)) < 0:
                raise ValueError("an action's size is negative")
            # The header leaves out actuator components, but the recorded actions and masks include them.
            records = [self._record(start) for start in self._spread(16)]
            actions = [record.message(_RECORD_ACTION) for record in records]
            continuous = max(continuous, *(len(action.floats(_ACTION_CONTINUOUS)) for action in actions))
            count = max(len(action.integers(_ACTION_DISCRETE)) for action in actions)
            old_count = max(len(action.floats(_ACTION_OLD)) for action in actions)
            mask = max(len(record.message(_RECORD_INFO).data(_INFO_MASK)) for record in records)
        gaps: tuple[str, ...] = ()
        if count == 1 and not branches and mask:
            branches = (mask,)
        elif count > len(branches) or old_count > continuous + len(branches):
            gaps = ("Actuator components add actions, and a demo does not record the sizes of their branches.",)
        name = self._brain.text(_BRAIN_NAME).partition("?team=")[0]
        return Behavior(self._sensors, continuous, branches, name, gaps=gaps)

    def observations(self) -> list[NDArray[np.float32]]:
        """[steps, *shape] for each sensor, from steps spread evenly over the recording."""
        size = sum(math.prod(max(side, 1) for side in sensor.shape) for sensor in self._sensors)
        if size > MAX_VALUES:
            message = f"One step of {self._path} has {size:,} values; the limit is {MAX_VALUES:,}. Give the prefab."
            raise InputError(message, code="too-large")
        starts = self._spread(min(MAX_STEPS, MAX_VALUES // max(size, 1)))
        arrays = [np.empty((len(starts), *sensor.shape), np.float32) for sensor in self._sensors]
        with self._reading():
            for step, start in enumerate(starts):
                observations = self._observations(start)
                if [_sensor(item).shape for item in observations] != [sensor.shape for sensor in self._sensors]:
                    raise ValueError("its sensors change from one step to another")
                for array, observation in zip(arrays, observations, strict=True):
                    array[step] = self._values(observation, array.shape[1:])
            if not all(np.isfinite(array).all() for array in arrays):
                raise ValueError("it holds observations that are NaN or infinite")
        return arrays

    def _values(self, observation: Message, shape: tuple[int, ...]) -> NDArray[np.float32]:
        if len(shape) == 3 and (pictures := observation.data(_PNG)):
            mapping = observation.integers(_CHANNEL_MAP)
            if len(mapping) > 3 * shape[0] + 2:
                raise ValueError(f"an image of {shape[0]} channels claims {len(mapping)} planes")
            try:
                return _layout(observation).from_png(pictures, mapping)
            except Exception as error:  # Pillow's errors on damaged data have no common base.
                raise ValueError(f"a PNG in it cannot be decoded ({error})") from error
        values = observation.message(_FLOATS).floats(1)
        if values.size != math.prod(shape):
            raise ValueError(f"an observation of shape {list(shape)} has {values.size} values")
        if len(shape) == 3 and values.size:
            values = _layout(observation, self._package_version).from_floats(values)
        return values.reshape(shape)

    @cached_property
    def _package_version(self) -> str:
        """A demo does not record its package's version, so that of the project around it stands in."""
        project = find_project(self._path)
        return installed_versions(project).get(MLAGENTS, "") if project else ""

    def _find_records(self, position: int, steps: int) -> list[int]:
        """Where each record starts. A recording that was never closed says 0 steps, and its whole records count."""
        if not 0 <= steps <= MAX_RECORDS:
            raise ValueError(f"it claims {steps:,} steps, and the limit is {MAX_RECORDS:,}")
        starts: list[int] = []
        with contextlib.suppress(EOFError):
            while len(starts) < (steps or MAX_RECORDS):
                record, end = delimited(self._data, position)
                if record[:1] != bytes([_RECORD_INFO << 3 | 2]):
                    if steps:
                        raise ValueError(f"step {len(starts) + 1} is not a record")
                    break
                starts.append(position)
                position = end
        if len(starts) < steps:
            message = f"{self._path} is cut off: it has {len(starts)} of {steps} steps. Copy or record it again."
            raise InputError(message, code="damaged-file")
        if not starts:
            message = f"{self._path} has no recorded steps, so it shows no sensors. Record it again."
            raise InputError(message, code="no-behavior")
        return starts

    def _spread(self, count: int) -> list[int]:
        total = len(self._starts)
        return [self._starts[index * total // min(count, total)] for index in range(min(count, total))]

    def _record(self, start: int) -> Message:
        return Message(delimited(self._data, start)[0])

    def _observations(self, start: int) -> list[Message]:
        return self._record(start).message(_RECORD_INFO).messages(_INFO_OBSERVATIONS)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ValueError) as error:
            problem = "is cut off or damaged" if isinstance(error, EOFError) else f"is not a readable demo: {error}"
            raise InputError(f"{self._path} {problem}. Copy or record it again.", code="damaged-file") from error


def _sensor(observation: Message) -> Sensor:
    shape = observation.integers(_SHAPE)
    if not 1 <= len(shape) <= 3 or min(shape) < 0:
        raise ValueError(f"an observation has the shape {list(shape[:8])}")
    return Sensor(_layout(observation).shape if len(shape) == 3 else shape, observation.text(_NAME))


def _layout(observation: Message, package_version: str = "") -> ImageLayout:
    """Without dimension properties, a PNG's size tells the axes apart; files too old for either are channel-last."""
    shape, dimensions = observation.integers(_SHAPE), observation.integers(_DIMENSIONS)
    if dimensions not in (_CHANNELS_FIRST, _CHANNELS_LAST):
        size = observation.data(_PNG)[_PNG_SIZE]
        first = len(size) == 8 and struct.unpack(">II", size)[::-1] != shape[:2]
        dimensions = _CHANNELS_FIRST if first else _CHANNELS_LAST
    return ImageLayout.of(shape, dimensions, package_version)
