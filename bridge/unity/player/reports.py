"""What a player says about its agents on one step, in the form that a model takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge.behavior import Behavior, Sensor
from bridge.errors import PlayerError
from bridge.unity.player import envs
from bridge.unity.player.images import ImageLayout

# Sizes are only claims until the data is read, and we allocate by them.
MAX_SENSOR_VALUES = 1 << 26
MAX_ACTIONS = 1 << 20


@dataclass(frozen=True)
class Rewards:
    """What some agents earned since each one's last report."""

    agent_ids: list[int]
    own: list[float]
    group: list[float]


@dataclass(frozen=True)
class StepReport:
    """One behavior on one step. An agent may be in both `ended` and `deciding`: its episode ended first.

    `interrupted` marks the ended agents that reached their step limit. `observations` (images as [C, H, W], 0..1) and
    `masks` ([agents, sum of branches], 1 = allowed) are those of the deciding agents, and `final_observations` are
    those of the ended ones.
    """

    ended: Rewards
    interrupted: list[bool]
    deciding: Rewards
    observations: list[NDArray[np.float32]]
    masks: NDArray[np.float32] | None
    final_observations: list[NDArray[np.float32]]


class ReportReader:
    """Reads the reports of one behavior, given mlagents-envs' `BehaviorSpec` for it."""

    def __init__(self, name: str, spec: Any, package_version: str) -> None:
        self._spec = spec
        self._images: dict[int, ImageLayout] = {}
        sensors = []
        for index, sensor in enumerate(spec.observation_specs):
            shape = sensor.shape
            if not 1 <= len(shape) <= 3 or min(shape) < 0 or math.prod(shape) > MAX_SENSOR_VALUES:
                raise ValueError(f"sensor {index} of {name} has the shape {list(shape)}")
            if len(shape) == 3:
                self._images[index] = ImageLayout.of(shape, sensor.dimension_property, package_version)
                shape = self._images[index].shape
            sensors.append(Sensor(shape, sensor.name, goal=sensor.observation_type.name == "GOAL_SIGNAL"))
        continuous, branches = spec.action_spec
        if continuous < 0 or min(branches, default=1) < 1 or continuous + sum(branches) > MAX_ACTIONS:
            raise ValueError(f"{name} has {continuous} continuous actions and the branches {list(branches)}")
        self.behavior = Behavior(tuple(sensors), continuous, tuple(branches), name)
        self._uncompressed: set[int] = set()
        self._has_read = False

    @property
    def scrambled(self) -> list[Sensor]:
        """The images that a trainer on mlagents-envs gets with their pixels out of place."""
        return [self.behavior.sensors[index] for index in sorted(self._uncompressed) if self._images[index].scrambled]

    def read(self, agents: Sequence[Any]) -> StepReport:
        """`agents` are the behavior's `AgentInfoProto`s; there is at least one."""
        self._uncompressed = {i for i in self._images if agents[0].observations[i].compression_type != envs.PNG}
        if not self._has_read:
            self._note_compression()
        deciding, ended = envs.read_steps(agents, self._spec, self._images)
        report = StepReport(
            ended=_rewards(ended),
            interrupted=ended.interrupted.tolist(),
            deciding=_rewards(deciding),
            observations=deciding.obs,
            masks=self._allowed(deciding),
            final_observations=ended.obs,
        )
        if len(set(report.deciding.agent_ids)) < len(report.deciding.agent_ids):
            raise ValueError(f"an agent of {self.behavior.name} asks for two decisions in one step")
        return report

    def _note_compression(self) -> None:
        """Which images come as PNG shows only in the first report."""
        sensors = list(self.behavior.sensors)
        for index in self._images.keys() - self._uncompressed:
            sensors[index] = replace(sensors[index], compressed=True)
        self.behavior = replace(self.behavior, sensors=tuple(sensors))
        self._has_read = True

    def _allowed(self, deciding: Any) -> NDArray[np.float32] | None:
        """On the wire, true means forbidden."""
        if not deciding.action_mask:
            return None
        for branch, forbidden in enumerate(deciding.action_mask):
            if forbidden.all(axis=1).any():
                raise PlayerError(
                    f"An agent of {self.behavior.name} has masked every action of branch {branch}. "
                    "Leave one enabled in WriteDiscreteActionMask.",
                    code="player-mask",
                )
        return np.asarray(~np.concatenate(deciding.action_mask, axis=1), np.float32)


def _rewards(steps: Any) -> Rewards:
    return Rewards(steps.agent_id.tolist(), steps.reward.tolist(), steps.group_reward.tolist())
