"""The simulated player's game: each agent tilts a platform to keep a ball on it, much as in Unity's 3DBall.

Observations are, in order: the tilt about z and about x (as quaternion components, sin(angle / 2)), the ball's position
(x, y, z) from the platform's center, and its velocity (x, y, z). The two actions turn the platform about z and about x.
Signs follow Unity: a positive tilt about z rolls the ball towards -x, and one about x rolls it towards +z.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

BEHAVIOR_NAME = "3DBall"
AGENTS = 12
OBSERVATIONS = 8
ACTIONS = 2

MAX_DECISIONS = 200
DECISION_SECONDS = 0.1
GRAVITY = 9.81
TURN = np.radians(10.0)  # For one decision, at an action of 1.
MAX_TILT = np.radians(30.0)
HALF_WIDTH = 2.5
BALL_HEIGHT = 3.0  # As in 3DBall, whose own model then keeps these balls up too.
START_TILT = np.radians(10.0)
START_OFFSET = 1.0
START_SPEED = 0.5
STAY_REWARD = 0.1
FALL_REWARD = -1.0

_DOWNHILL = np.array([-1.0, 1.0])
_ROLLING = 5 / 7  # A solid ball spends the rest of the pull on spinning.


@dataclass(frozen=True)
class Outcome:
    """One decision of every agent. `observations` [agents, 8] show the state before any restart."""

    observations: NDArray[np.float32]
    rewards: NDArray[np.float32]
    fell: NDArray[np.bool_]
    timed_out: NDArray[np.bool_]

    @property
    def ended(self) -> NDArray[np.bool_]:
        return self.fell | self.timed_out


class BalanceTask:
    """`agents` independent platforms. An agent whose episode ends starts the next one at once."""

    def __init__(
        self, agents: int = AGENTS, seed: int | np.random.Generator | None = 0, gravity: float = GRAVITY
    ) -> None:
        self.gravity = gravity
        self._random = np.random.default_rng(seed)
        self._tilt = np.zeros((agents, 2))  # About z, about x.
        self._position = np.zeros((agents, 2))  # x, z.
        self._velocity = np.zeros((agents, 2))
        self._decisions = np.zeros(agents, int)
        self.reset()

    def reset(self) -> NDArray[np.float32]:
        self._restart(np.arange(len(self._decisions)))
        return self.observe()

    def observe(self) -> NDArray[np.float32]:
        """What each agent decides on next, [agents, 8]."""
        slope = -_DOWNHILL * np.tan(self._tilt)
        observations = np.empty((len(slope), OBSERVATIONS), np.float32)
        observations[:, :2] = np.sin(self._tilt / 2)
        observations[:, [2, 4]] = self._position
        observations[:, 3] = BALL_HEIGHT + (slope * self._position).sum(axis=1)
        observations[:, [5, 7]] = self._velocity
        observations[:, 6] = (slope * self._velocity).sum(axis=1)
        return observations

    def step(self, actions: ArrayLike) -> Outcome:
        """Apply `actions` [agents, 2], which are clamped to -1..1 as 3DBall's agent clamps them."""
        turn = np.clip(np.asarray(actions, float).reshape(self._tilt.shape), -1, 1) * TURN
        self._tilt = np.clip(self._tilt + turn, -MAX_TILT, MAX_TILT)
        self._velocity += _DOWNHILL * _ROLLING * self.gravity * np.sin(self._tilt) * DECISION_SECONDS
        self._position += self._velocity * DECISION_SECONDS
        self._decisions += 1
        fell = ~np.all(np.abs(self._position) <= HALF_WIDTH, axis=1)
        timed_out = ~fell & (self._decisions >= MAX_DECISIONS)
        rewards = np.where(fell, FALL_REWARD, STAY_REWARD).astype(np.float32)
        outcome = Outcome(self.observe(), rewards, fell, timed_out)
        self._restart(np.flatnonzero(outcome.ended))
        return outcome

    def _restart(self, agents: NDArray[np.intp]) -> None:
        if len(agents):
            draws = self._random.uniform(-1, 1, (3, len(agents), 2))
            self._tilt[agents] = draws[0] * START_TILT
            self._position[agents] = draws[1] * START_OFFSET
            self._velocity[agents] = draws[2] * START_SPEED
            self._decisions[agents] = 0
