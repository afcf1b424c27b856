"""Reading a .demo file, which ML-Agents' DemonstrationRecorder writes.

The file is a run of protobuf messages, each after its length: a header, the brain parameters at byte 33, and then one
record of what the agent observed and did for each step.
"""

import contextlib
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from bridge.behavior import Behavior, Sensor, without_team
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.runtimes.project import find_project, read_packages
from bridge.runtimes.releases import MLAGENTS
from bridge.unity import protos
from bridge.unity.player.images import CHANNELS_FIRST, CHANNELS_LAST, ImageLayout

MAX_DEMO_BYTES = 2 << 30
MAX_RECORDS = 10_000_000
MAX_SENSORS = 100_000
MAX_STEPS = 256
MAX_VALUES = 1 << 24

BRAIN_OFFSET = 33
# From this version on, an uncompressed image's floats are in the order of its shape.
PLANAR_FLOATS_VERSION = "4.0.1"
# Every record starts with the tag of its first field, the agent's info.
_RECORD_START = b"\x0a"
# Where a PNG's header has its width and height.
_PNG_SIZE = slice(16, 24)


@dataclass(frozen=True, slots=True, eq=False)
class DemoRecord:
    """A request for a decision or, if `done`, an episode's end, without its observations.

    The rewards are those since the record before, and the actions are those of the decision before. `blocked` is the
    action mask, with True for a forbidden action.
    """

    agent_id: int
    reward: float
    group_reward: float
    done: bool
    interrupted: bool
    blocked: NDArray[np.bool_] | None
    continuous: NDArray[np.float32]
    discrete: NDArray[np.int32]


class Demonstration:
    """One .demo file. Its records are parsed only when they are asked for.

    A demo does not record the version of ML-Agents. Without `package_version`, that of the project around it is taken.
    """

    def __init__(self, path: Path, package_version: str = "") -> None:
        self.path = path
        self._data = memoryview(read_bytes(path, MAX_DEMO_BYTES))
        with self._reading():
            if self._data[0] >= BRAIN_OFFSET:
                raise ValueError("it does not start with a demo's header")
            header = protos.DemonstrationMetaProto.FromString(_delimited(self._data, 0)[0])
            if header.api_version not in (0, 1):
                raise ValueError(f"its format is {header.api_version}, not 0 or 1")
            brain, position = _delimited(self._data, BRAIN_OFFSET)
            self._brain = protos.BrainParametersProto.FromString(brain)
            self._starts = self._find_records(position, header.number_steps)
            observations = self._record(0).agent_info.observations
            if len(observations) > MAX_SENSORS:
                raise ValueError(f"it has over {MAX_SENSORS:,} sensors")
            self._sensors = tuple(_sensor(observation) for observation in observations)
        self.name: str = header.demonstration_name
        self.full_behavior_name: str = self._brain.brain_name
        self.package_version = package_version
        order_varies = any(_float_order_varies(observation) for observation in observations)
        if order_varies and not package_version:
            project = find_project(path)
            self.package_version = read_packages(project).versions.get(MLAGENTS, "") if project else ""
        self.float_order_is_unknown = order_varies and not self.package_version

    def behavior(self) -> Behavior:
        """The recorded agent's sensors and actions."""
        with self._reading():
            continuous, branches = self._declared_actions()
            records = [self._record(index) for index in self._evenly_spaced(16)]
        # The header leaves out actuator components, but the recorded actions and masks include them.
        continuous = max(continuous, *(len(record.action_info.continuous_actions) for record in records))
        branch_count = max(len(record.action_info.discrete_actions) for record in records)
        old_action_count = max(len(record.action_info.vector_actions_deprecated) for record in records)
        mask_size = max(len(record.agent_info.action_mask) for record in records)
        gaps: tuple[str, ...] = ()
        if branch_count == 1 and not branches and mask_size:
            branches = (mask_size,)
        elif branch_count > len(branches) or old_action_count > continuous + len(branches):
            gaps = ("Actuator components add actions, and a demo does not record the sizes of their branches.",)
        name = without_team(self.full_behavior_name)
        return Behavior(self._sensors, continuous, branches, name, gaps=gaps)

    def has_branches(self, branches: tuple[int, ...]) -> bool:
        """Whether the recorded actions and masks can be those of these discrete branches."""
        with self._reading():
            record = self._record(len(self._starts) - 1)
        count, mask_size = len(record.action_info.discrete_actions), len(record.agent_info.action_mask)
        return count in (0, len(branches)) and mask_size in (0, sum(branches))

    def observations(self) -> list[NDArray[np.float32]]:
        """A sample of the observations: [steps, *shape] for each sensor, from steps spread over the recording."""
        indices = self._evenly_spaced(min(MAX_STEPS, MAX_VALUES // max(self._values_in_step(), 1)))
        arrays = [np.empty((len(indices), *sensor.shape), np.float32) for sensor in self._sensors]
        with self._reading():
            for row, index in enumerate(indices):
                for array, values in zip(arrays, self._decode_observations(self._record(index)), strict=True):
                    array[row] = values
        return arrays

    def observations_at(self, index: int) -> list[NDArray[np.float32]]:
        """What each sensor gave in one record. Images are [C, H, W], from 0 to 1."""
        self._values_in_step()  # Refuses a step that is too large.
        with self._reading():
            return self._decode_observations(self._record(index))

    def records(self, behavior: Behavior) -> Iterator[DemoRecord]:
        """Every record, in order. Each must have the actions of `behavior`."""
        with self._reading():
            for index in range(len(self._starts)):
                yield _read_record(self._record(index), behavior)

    def _values_in_step(self) -> int:
        """The size of one step's observations. It is limited, since we allocate by shapes before data is read."""
        size = 0
        for sensor in self._sensors:
            size += math.prod(max(side, 1) for side in sensor.shape)
        if size > MAX_VALUES:
            message = f"One step of {self.path} has {size:,} values; the limit is {MAX_VALUES:,}. Give the prefab."
            raise InputError(message, code="too-large")
        return size

    def _declared_actions(self) -> tuple[int, tuple[int, ...]]:
        """The number of continuous actions and the branch sizes, as the header has them."""
        spec = self._brain.action_spec
        continuous, branches = spec.num_continuous_actions, tuple(spec.discrete_branch_sizes)
        if not continuous and not branches:
            old_sizes = tuple(self._brain.vector_action_size_deprecated)
            if self._brain.vector_action_space_type_deprecated:
                continuous = sum(old_sizes[:1])
            else:
                branches = old_sizes
        if min((continuous, *branches)) < 0:
            raise ValueError("an action's size is negative")
        return continuous, branches

    def _decode_observations(self, record: Any) -> list[NDArray[np.float32]]:
        observations = record.agent_info.observations
        shapes = [sensor.shape for sensor in self._sensors]
        if len(observations) != len(shapes) or [_sensor(sent).shape for sent in observations] != shapes:
            raise ValueError("its sensors change from one step to another")
        arrays = [self._decode(sent, shape) for sent, shape in zip(observations, shapes, strict=True)]
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("it holds observations that are NaN or infinite")
        return arrays

    def _decode(self, observation: Any, shape: tuple[int, ...]) -> NDArray[np.float32]:
        if len(shape) == 3 and observation.compressed_data:
            mapping = observation.compressed_channel_mapping
            if len(mapping) > 3 * shape[0] + 2:
                raise ValueError(f"an image of {shape[0]} channels claims {len(mapping)} planes")
            return _layout(observation).from_png(observation.compressed_data, list(mapping), _sensor(observation))
        values = np.array(observation.float_data.data, np.float32)
        if values.size != math.prod(shape):
            raise ValueError(f"an observation of shape {list(shape)} has {values.size} values")
        if len(shape) == 3 and values.size:
            values = _layout(observation, self.package_version).from_floats(values)
        return values.reshape(shape)

    def _find_records(self, position: int, steps: int) -> list[int]:
        """Where each record starts. A recording that was never closed says 0 steps, and its whole records count."""
        if not 0 <= steps <= MAX_RECORDS:
            raise ValueError(f"it claims {steps:,} steps, and the limit is {MAX_RECORDS:,}")
        starts: list[int] = []
        with contextlib.suppress(EOFError):
            while len(starts) < (steps or MAX_RECORDS):
                record, end = _delimited(self._data, position)
                if record[:1] != _RECORD_START:
                    if steps:
                        raise ValueError(f"step {len(starts) + 1} is not a record")
                    break
                starts.append(position)
                position = end
        if len(starts) < steps:
            message = f"{self.path} is cut off: it has {len(starts)} of {steps} steps. Copy or record it again."
            raise InputError(message, code="damaged-file")
        if not starts:
            message = f"{self.path} has no recorded steps, so it shows no sensors. Record it again."
            raise InputError(message, code="no-behavior")
        return starts

    def _evenly_spaced(self, count: int) -> list[int]:
        """The indices of at most `count` records."""
        total = len(self._starts)
        count = min(count, total)
        return [index * total // count for index in range(count)]

    def _record(self, index: int) -> Any:
        return protos.AgentInfoActionPairProto.FromString(_delimited(self._data, self._starts[index])[0])

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except EOFError as error:
            message = f"{self.path} is cut off or damaged. Copy or record it again."
            raise InputError(message, code="damaged-file") from error
        except (DecodeError, ValueError) as error:
            message = f"{self.path} is not a readable demo: {error}. Copy or record it again."
            raise InputError(message, code="damaged-file") from error


def _delimited(data: memoryview, position: int) -> tuple[memoryview, int]:
    """The message whose length, a varint, is at `position`, and the position after that message."""
    length = 0
    for count, byte in enumerate(data[position : position + 10]):
        length |= (byte & 127) << (7 * count)
        if byte < 128:
            start = position + count + 1
            if start + length <= len(data):
                return data[start : start + length], start + length
            break
    raise EOFError


def _read_record(record: Any, behavior: Behavior) -> DemoRecord:
    info, action = record.agent_info, record.action_info
    continuous, discrete = list(action.continuous_actions), list(action.discrete_actions)
    if not continuous and not discrete:
        # Old files hold both kinds as floats. A record from before the first decision may hold none.
        old = list(action.vector_actions_deprecated) or [0.0] * (behavior.continuous + len(behavior.branches))
        continuous, discrete = old[: behavior.continuous], old[behavior.continuous :]
    if (len(continuous), len(discrete)) != (behavior.continuous, len(behavior.branches)):
        raise ValueError(
            f"a record has {len(continuous)} continuous and {len(discrete)} discrete actions, not {behavior}"
        )
    if not all(abs(index) < 2**31 for index in discrete) or not math.isfinite(info.reward + info.group_reward):
        raise ValueError("it holds a reward or an action that is NaN or infinite")
    blocked = None
    if behavior.branches and info.action_mask:
        if len(info.action_mask) != sum(behavior.branches):
            raise ValueError(f"a mask has {len(info.action_mask)} actions, for the branches {list(behavior.branches)}")
        blocked = np.array(info.action_mask, bool)
    return DemoRecord(
        agent_id=info.id,
        reward=info.reward,
        group_reward=info.group_reward,
        done=info.done,
        interrupted=info.max_step_reached,
        blocked=blocked,
        continuous=np.array(continuous, np.float32),
        discrete=np.array(discrete, np.int32),
    )


def _float_order_varies(observation: Any) -> bool:
    """Whether this is an uncompressed image whose floats are in one order up to 4.0.0, and in another after it."""
    return len(observation.shape) == 3 and not observation.compressed_data and _layout(observation).scrambled


def _sensor(observation: Any) -> Sensor:
    shape = tuple(observation.shape)
    if not 1 <= len(shape) <= 3 or min(shape) < 0:
        raise ValueError(f"an observation has the shape {list(shape[:8])}")
    if len(shape) == 3:
        shape = _layout(observation).shape
    goal = observation.observation_type == protos.GOAL_SIGNAL
    return Sensor(shape, observation.name, compressed=bool(observation.compressed_data), goal=goal)


def _layout(observation: Any, package_version: str = "") -> ImageLayout:
    """Without dimension properties, a PNG's size tells the axes apart; files too old for either are channel-last."""
    shape, properties = tuple(observation.shape), tuple(observation.dimension_properties)
    if properties not in (CHANNELS_FIRST, CHANNELS_LAST):
        properties = CHANNELS_LAST
        size = observation.compressed_data[_PNG_SIZE]
        if len(size) == 8:
            width, height = struct.unpack(">II", size)
            if (height, width) != shape[:2]:
                properties = CHANNELS_FIRST
    return ImageLayout.of(shape, properties, package_version)
