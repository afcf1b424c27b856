"""Running a copy of one wrapper around a stand-in game, which leaves the user's environment as it was."""

import copy
import types
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, DiscreteSpace, Leaf, Space, from_leaves, leaves
from bridge.sources.user_code import undisturbed
from bridge.sources.wrappers.environment import (
    EnvLayer,
    Leaves,
    leaf_dtype,
    leaf_shape,
    running_statistics,
)

# What any wrapper may ask of its environment without learning anything about the game's state.
_DESCRIPTIONS = ("metadata", "spec", "render_mode", "num_envs", "reward_range", "is_vector_env")
_UNBOUNDED = 1e30  # A space may have the largest float in place of infinity.
# With `other_state`, each number that a wrapper can read beside the observation is larger by this. It is neither 0
# nor 1, so it shows in a sum and in a product.
_OTHER_VALUE = 2.5
# An `info` has these only as an episode ends. A wrapper that finds one may write to the user's logs.
_END_OF_EPISODE = ("episode", "_episode", "final_info", "final_obs", "final_observation", "terminal_observation")


class WrapperFailedError(Exception):
    """The wrapper could not be copied, or did not run around the stand-in."""


@dataclass(frozen=True)
class WrapperRun:
    """What came through a wrapper in one episode: `observations` for the policy, and `actions` for the game.

    `repeats` says that the game was not stepped once for each action. `reads_game_state` says that the wrapper read the
    game's state, its random numbers or its `info`, so that it may depend on more than we gave it.
    """

    observations: Leaves
    actions: Leaves
    repeats: bool
    reads_game_state: bool


def run_wrapper(
    outer: EnvLayer, layer: EnvLayer, observations: Leaves, actions: Leaves, *, other_state: bool = False
) -> WrapperRun:
    """Put an episode of the game's observations and the policy's actions through a copy of `layer`.

    Arrays are [steps, *shape]. `outer` is the whole environment that `layer` is part of. With `other_state`,
    the rewards, the `info` and the game's attributes have other values.
    """
    try:
        with undisturbed(), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            game = _StandInGame(layer, other_state=other_state)
            return _play(_copy_around(outer, layer, game), layer, game, observations, actions)
    except Exception as error:  # A wrapper is anyone's code, and may need more than the stand-in has.
        raise WrapperFailedError(f"{type(error).__name__}: {str(error)[:100]}") from error


def example_episode(space: Space, steps: int, *, within_bounds: bool) -> Leaves:
    """Draw an episode of values. Floats are of every size, unless they must stay `within_bounds`."""
    random = np.random.default_rng(0)
    return {key: _examples(leaf, steps, random, within_bounds=within_bounds) for key, leaf in leaves(space).items()}


def _examples(leaf: Leaf, steps: int, random: np.random.Generator, *, within_bounds: bool) -> Array:
    shape = (steps, *leaf_shape(leaf))
    if isinstance(leaf, DiscreteSpace):
        return (random.integers(0, leaf.sizes, (steps, len(leaf.sizes))) + leaf.starts).reshape(shape)
    if not isinstance(leaf, Box):
        return random.integers(0, 2, shape)
    values = random.standard_normal(shape) * 10 ** random.uniform(-2, 7, shape)
    if within_bounds or leaf.dtype.kind != "f":
        values = random.uniform(leaf.low.clip(min=-1000), leaf.high.clip(max=1000), shape)
    else:
        values = _with_usual_values(values, leaf, random)
    if leaf.dtype.kind != "f":
        values = values.round()
    return values.astype(np.float32).astype(leaf_dtype(leaf))


def _with_usual_values(values: Array, leaf: Box, random: np.random.Generator) -> Array:
    """A wrapper may change only a narrow range within the bounds, or one value that stands for "nothing seen"."""
    low = np.where(np.abs(leaf.low) < _UNBOUNDED, leaf.low, np.minimum(leaf.high, 1) - 2)
    high = np.where(np.abs(leaf.high) < _UNBOUNDED, leaf.high, np.maximum(low, -1) + 2)
    values = values.copy()
    values[1::2] = random.uniform(low, high, values[1::2].shape)
    even_steps = range(2, len(values), 2)
    for step, special in zip(even_steps, (low, high, -1, 0, 1), strict=False):
        values[step] = special
    return values


def _play(wrapper: Any, layer: EnvLayer, game: "_StandInGame", observations: Leaves, actions: Leaves) -> WrapperRun:
    observation_space, action_space = game.inner_layer.space("observation"), layer.space("action")
    steps = len(next(iter(observations.values())))

    game.next_observation = game.value_at(observation_space, observations, 0)
    first = wrapper.reset()
    given = [layer.first_agent(first if layer.interface == "vec_env" else first[0])]
    received = []
    repeats = False
    for step in range(steps):
        game.next_observation = game.value_at(observation_space, observations, min(step + 1, steps - 1))
        game.received_actions.clear()
        observation = wrapper.step(game.value_at(action_space, actions, step))[0]
        given.append(layer.first_agent(observation))
        repeats = repeats or len(game.received_actions) != 1
        received.append(game.received_actions[-1])
    return WrapperRun(_episode(given[:steps]), _episode(received), repeats, game.reads_game_state)


def _episode(steps: list[Leaves]) -> Leaves:
    return {key: np.stack([step[key] for step in steps]) for key in steps[0]}


class _StandInGame:
    """Gives the observations that it is told to, and keeps the actions. It has the interface of the layer's `inner`."""

    def __init__(self, layer: EnvLayer, *, other_state: bool) -> None:
        self.other_state = other_state
        self.layer = layer
        self.inner_layer = layer.wrapped
        self.agents = None if layer.interface == "single" else int(layer.env.num_envs)
        self.next_observation: Any = None
        self.received_actions: list[Leaves] = []
        self.reads_game_state = False

    def value_at(self, space: Space, episode: Leaves, step: int) -> Any:
        """The other agents get the values of later steps, which shows a wrapper that mixes agents."""
        arrays = {}
        for key, values in episode.items():
            rows = step if self.agents is None else (step + np.arange(self.agents)) % len(values)
            arrays[key] = values[rows].copy()
        return from_leaves(space, arrays)

    def reset(self, *_: Any, **__: Any) -> Any:
        observation = copy.deepcopy(self.next_observation)
        return observation if self.inner_layer.interface == "vec_env" else (observation, _Info(self))

    def step(self, action: Any) -> Any:
        self.step_async(action)
        return self.step_wait()

    def step_async(self, action: Any) -> None:
        self.received_actions.append(self.layer.first_agent(action))

    def step_wait(self) -> Any:
        observation = copy.deepcopy(self.next_observation)
        reward = _OTHER_VALUE if self.other_state else 0.0
        if self.agents is None:
            return observation, reward, False, False, _Info(self)
        rewards, ended = np.full(self.agents, reward, np.float32), np.zeros(self.agents, bool)
        if self.inner_layer.interface == "vec_env":
            return observation, rewards, ended, [_Info(self) for _ in range(self.agents)]
        return observation, rewards, ended, ended.copy(), _Info(self)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        """Lend copies of the real game's data, as a wrapper that shapes rewards needs. Its methods are never run."""
        if name in ("unwrapped", "env", "venv"):
            return self
        if name in _DESCRIPTIONS or name.endswith("_space"):
            return copy.deepcopy(getattr(self.inner_layer.env, name))
        if name.startswith("__"):
            raise AttributeError(name)
        self.reads_game_state = True
        if name in ("np_random", "_np_random"):
            return np.random.default_rng(0)
        for layer in self.inner_layer.chain():
            value = vars(layer.env).get(name, vars(type(layer.env)).get(name))
            if isinstance(value, bool | int | float | str | np.ndarray | np.generic):
                return _other_value(value) if self.other_state else copy.deepcopy(value)
        raise AttributeError(f"the stand-in game has no {name}")


def _other_value(value: Any) -> Any:
    """Another number or array of the same type. Text stays as it is."""
    kind = np.asarray(value).dtype.kind
    if kind == "b":
        return value ^ True
    if kind in "iu":
        return value + 1
    if kind == "f":
        return value + _OTHER_VALUE
    return copy.deepcopy(value)


class _Info(dict[str, Any]):
    """An `info` that gives a number for any key: zero, or `_OTHER_VALUE` in a game with `other_state`.

    Only in such a game does it also seem to hold the key, for a wrapper that looks first.
    """

    def __init__(self, game: _StandInGame) -> None:
        super().__init__()
        self.game = game

    def __missing__(self, key: str) -> float:
        self.game.reads_game_state = True
        return _InfoValue(_OTHER_VALUE if self.game.other_state else 0.0)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (self.game.other_state and key not in _END_OF_EPISODE)

    def get(self, key: str, default: Any = None) -> Any:
        self.game.reads_game_state = True
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        value = self.get(key, *default) if default else self[key]
        super().pop(key, None)
        return value

    def copy(self) -> "_Info":
        return copy.copy(self)


class _InfoValue(float):
    """A number that may also be indexed, since the real entry may be a dict or an array."""

    __iter__ = None

    def __getitem__(self, key: Any) -> "_InfoValue":
        return self


def _copy_around(outer: EnvLayer, layer: EnvLayer, game: _StandInGame) -> Any:
    """Copy one wrapper with its state, with the stand-in wherever it refers to something inside it."""
    # The attributes are copied one by one: SB3's wrappers pass `__deepcopy__` on, and VecNormalize drops some.
    wrapper = object.__new__(type(layer.env))
    memo: dict[int, Any] = {id(one.env): one.env for one in outer.chain()}
    memo |= {id(one.env): game for one in layer.chain()}
    memo[id(layer.env)] = wrapper
    for name, value in vars(layer.env).items():
        describes_class = name in ("class_attributes", "_saved_kwargs", "_cached_spec")
        vars(wrapper)[name] = value if describes_class else _copy(value, memo)
    for statistics in running_statistics(wrapper):
        statistics.update = lambda *_: None
    return wrapper


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    """`deepcopy` shares a function, but its closure may hold statistics that it updates."""
    if isinstance(value, types.ModuleType):
        return value
    if not isinstance(value, types.FunctionType) or not value.__closure__ or id(value) in memo:
        return copy.deepcopy(value, memo)
    cells = tuple(types.CellType() for _ in value.__closure__)
    function = types.FunctionType(value.__code__, value.__globals__, value.__name__, value.__defaults__, cells)
    function.__kwdefaults__ = value.__kwdefaults__
    memo[id(value)] = function
    for cell, original in zip(cells, value.__closure__, strict=True):
        cell.cell_contents = _copy(original.cell_contents, memo)
    return function
