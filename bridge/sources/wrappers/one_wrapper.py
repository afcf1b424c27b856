"""What one live wrapper does, as entries of a profile's `wrappers`.

Normalizers, stacks and flattening are read from the wrapper's attributes. Any other is tried around a stand-in game.
"""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, DiscreteSpace, Leaf, leaves
from bridge.errors import UnsupportedError
from bridge.sources.wrappers.elementwise import ElementwiseMap, identify
from bridge.sources.wrappers.environment import EnvLayer, Leaves, to_leaves
from bridge.sources.wrappers.shapes import compact
from bridge.sources.wrappers.stand_in import WrapperFailedError, WrapperRun, example_episode, run_wrapper

Entries = list[dict[str, Any]]
Side = Literal["observations", "actions"]

# They change neither observations nor actions. Many write files or need the real game, so they are not run.
HARMLESS = {
    *("Wrapper", "VectorWrapper", "RewardWrapper", "VectorRewardWrapper", "DummyVecEnv", "SyncVectorEnv"),
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset", "AutoResetWrapper", "DictInfoToList"),
    *("Monitor", "VecMonitor", "VecCheckNan", "RecordEpisodeStatistics", "ActionMasker"),
    *("RecordVideo", "VecVideoRecorder", "RenderCollection", "HumanRendering", "AddWhiteNoise", "ObstructView"),
    *("NormalizeReward", "ClipReward", "TransformReward", "VectorizeTransformReward", "ClipRewardEnv"),
    *("ArrayConversion", "NumpyToTorch", "JaxToNumpy", "JaxToTorch", "NoopResetEnv", "FireResetEnv", "EpisodicLifeEnv"),
}
STACKS = ("FrameStackObservation", "FrameStack", "VecFrameStack")
_TRIAL_STEPS = 48


@dataclass
class WrapperEffect:
    """What a wrapper does to `observations` and to `actions`: no entry if nothing, and None if we cannot do it.

    `doubt` says why the wrapper may matter even so.
    """

    observations: Entries | None = field(default_factory=list)
    actions: Entries | None = field(default_factory=list)
    doubt: str = ""


def effect_of(outer: EnvLayer, layer: EnvLayer) -> WrapperEffect:
    """Find out what `layer` of the environment `outer` does."""
    name = layer.stock_name
    if name in HARMLESS:
        return WrapperEffect()
    try:
        if name in ("NormalizeObservation", "VecNormalize"):
            return WrapperEffect(_normalize_entries(layer))
        if name in STACKS:
            return WrapperEffect(_stack_entries(layer))
        if name == "FlattenObservation":
            keys = tuple(leaves(layer.wrapped.space("observation")))
            return WrapperEffect([{"flatten": keys if len(keys) > 1 else True}])
        try:
            return _Trial(outer, layer, within_bounds=False).effect()
        except WrapperFailedError:  # It may insist on legal values.
            return _Trial(outer, layer, within_bounds=True).effect()
    except (WrapperFailedError, UnsupportedError) as error:
        return _effect_by_class(layer, str(error))


def _normalize_entries(layer: EnvLayer) -> Entries:
    attributes = vars(layer.env)
    if not attributes.get("norm_obs", True):
        return []
    statistics = attributes["obs_rms"]
    if isinstance(statistics, dict):
        statistics = {key: statistics[key] for key in attributes.get("norm_obs_keys") or statistics}
    else:
        statistics = {None: statistics}
    entries = []
    for key, moments in statistics.items():
        normalizer = {"mean": np.asarray(moments.mean), "var": np.asarray(moments.var)}
        normalizer["epsilon"] = attributes["epsilon"]
        if np.isfinite(attributes.get("clip_obs", np.inf)):
            normalizer["clip"] = attributes["clip_obs"]
        entries.append({"normalize": normalizer, "key": key})
    return entries


def _stack_entries(layer: EnvLayer) -> Entries:
    entries = []
    for key, leaf in leaves(layer.wrapped.space("observation")).items():
        entries.append({"stack": _stack_settings(layer, key, leaf), "key": key or None})
    return entries


def _stack_settings(layer: EnvLayer, key: str, leaf: Leaf) -> dict[str, Any]:
    """How a frame stack treats the observation under `key`."""
    wrapper = layer.env
    if layer.stock_name == "VecFrameStack":
        part = wrapper.stacked_obs.sub_stacked_observations[key] if key else wrapper.stacked_obs
        return {"frames": int(part.n_stack), "axis": "first" if part.channels_first else "last", "padding": "zeros"}
    if layer.stock_name == "FrameStack":  # Its name before gymnasium 1.0.
        return {"frames": int(wrapper.num_stack), "axis": "new", "padding": "first"}
    if wrapper.padding_type == "reset":
        return {"frames": int(wrapper.stack_size), "axis": "new", "padding": "first"}
    # gymnasium's "zero" is the legal value nearest to zero.
    padding = to_leaves(wrapper.padding_value)[key]
    if isinstance(leaf, DiscreteSpace):
        padding = np.ravel(padding) - leaf.starts
    return {"frames": int(wrapper.stack_size), "axis": "new", "padding": padding if padding.any() else "zeros"}


def _effect_by_class(layer: EnvLayer, failure: str) -> WrapperEffect:
    """For a wrapper that could not be tried, its base class and its spaces say what it changes."""
    wrapper, inner = layer.env, layer.wrapped.env
    effect = WrapperEffect()
    if (
        layer.is_a("ObservationWrapper", "VectorObservationWrapper", "AtariPreprocessing", "AtariWrapper")
        or wrapper.observation_space != inner.observation_space
    ):
        effect.observations = None
    if layer.is_a("ActionWrapper", "VectorActionWrapper") or wrapper.action_space != inner.action_space:
        effect.actions = None
    if effect.observations is not None and effect.actions is not None:
        effect.doubt = f"we could not try it: {failure}"
    return effect


class _Trial:
    """Tries a wrapper on an episode of random values, and then looks closer at each part that it changed."""

    def __init__(self, outer: EnvLayer, layer: EnvLayer, *, within_bounds: bool) -> None:
        self.outer = outer
        self.layer = layer
        self.within_bounds = within_bounds
        self.spaces = {"observations": layer.wrapped.space("observation"), "actions": layer.space("action")}
        self.given = self._examples(_TRIAL_STEPS)
        self.first_run = self._run(self.given)

    def effect(self) -> WrapperEffect:
        effect = WrapperEffect(self._entries("observations"), self._entries("actions"))
        if self.first_run.reads_game_state:
            # What it does may depend on something that the model will not have.
            if effect.observations or self.layer.is_a("ObservationWrapper", "VectorObservationWrapper"):
                effect.observations = None
            if effect.actions or self.layer.is_a("ActionWrapper", "VectorActionWrapper"):
                effect.actions = None
        self._rule_out_other_inputs(effect)
        if self.first_run.repeats:
            effect.doubt = "it repeats actions, as Unity's Decision Period does"
            # Frames inside it are stacked at the game's pace, and the model runs at the policy's.
            if any(inner.is_a(*STACKS) for inner in self.layer.chain()):
                effect.observations = None
        return effect

    def _rule_out_other_inputs(self, effect: WrapperEffect) -> None:
        """A wrapper that adds the reward, or a value from `info` or the game, changes nothing while that is zero."""
        if effect.observations is None and effect.actions is None:
            return
        try:
            other = self._run(self.given, other_state=True)
        except WrapperFailedError as error:
            if effect.observations is not None and effect.actions is not None:
                effect.doubt = f"we could not try it with other rewards, info and game state: {error}"
            return
        if not _same_leaves(other.observations, self.first_run.observations):
            effect.observations = None
        if not _same_leaves(other.actions, self.first_run.actions):
            effect.actions = None

    def _run(self, given: dict[str, Leaves], *, other_state: bool = False) -> WrapperRun:
        return run_wrapper(self.outer, self.layer, given["observations"], given["actions"], other_state=other_state)

    def _examples(self, steps: int) -> dict[str, Leaves]:
        return {
            side: example_episode(space, steps, within_bounds=self.within_bounds) for side, space in self.spaces.items()
        }

    def _entries(self, side: Side) -> Entries | None:
        """The entries that do to one side what the wrapper does. None if there are none."""
        given, results = self.given[side], getattr(self.first_run, side)
        if given.keys() != results.keys():
            return None
        entries = []
        for key, leaf in leaves(self.spaces[side]).items():
            if np.array_equal(given[key], results[key]):
                continue
            if not isinstance(leaf, Box) or (side == "actions" and key):
                return None
            function = functools.partial(self._run_on, side, key)
            found = identify(function, leaf, given[key], within_bounds=self.within_bounds)
            if found is None:
                return None
            if side == "observations":
                entries += _observation_entries(found, leaf, key)
            elif found.transposes:
                return None
            else:
                entries += _action_entries(found)
        return entries

    def _run_on(self, side: Side, key: str, values: Array) -> Array:
        """What the wrapper makes of an episode of `values` under one key."""
        given = self._examples(len(values))
        given[side][key] = values
        results: Leaves = getattr(self._run(given), side)
        return results[key]


def _same_leaves(first: Leaves, second: Leaves) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)


def _observation_entries(found: ElementwiseMap, leaf: Box, key: str) -> Entries:
    entries: Entries = []
    if found.rescales:
        entries.append({"rescale": {"scale": compact(found.scale), "offset": compact(found.offset)}})
    if found.clips:
        entries.append({"clip": {"low": compact(found.low), "high": compact(found.high)}})
    if found.transposes:
        entries.append({"transpose": found.axes})
    if found.shape != tuple(leaf.shape[axis] for axis in found.axes):
        entries.append({"reshape": found.shape or (1,)})
    return [entry | {"key": key or None} for entry in entries]


def _action_entries(found: ElementwiseMap) -> Entries:
    """Actions meet the last entry first."""
    entries: Entries = []
    if found.clips:
        entries.append({"clip_actions": {"low": compact(found.low), "high": compact(found.high)}})
    if found.rescales:
        ends = {"low": compact(found.offset - found.scale), "high": compact(found.offset + found.scale)}
        entries.append({"rescale_actions": ends})
    return entries
