"""The wrappers of a live environment: as a list for the model, and as copies to check the model against."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, DiscreteSpace, Leaf, leaves
from bridge.errors import MAY_BE_OURS, CheckError
from bridge.findings import Finding
from bridge.policy import Input, Reference
from bridge.policy.inputs import input_of
from bridge.profile.frameworks import Framework
from bridge.profile.wrappers import Wrapper
from bridge.sources.wrappers.environment import EnvLayer, Leaves, leaf_dtype, leaf_shape
from bridge.sources.wrappers.one_wrapper import HARMLESS, effect_of
from bridge.sources.wrappers.shapes import mapped_bounds, policy_side
from bridge.sources.wrappers.stand_in import WrapperFailedError, WrapperRun, example_episode, run_wrapper


@dataclass
class LiveWrappers:
    """What was found in the environment `outer`. Lists run from the game outward.

    A wrapper that we cannot rebuild is left to the game, and with it those inside it that change the same thing. So
    the game's side is the output of the layer `observations_from`, and the input of `actions_to`. `inputs` are the
    observations there. `baked` are the layers that `wrappers` stands for, and `left_out` names the others that matter.
    """

    outer: EnvLayer
    observations_from: EnvLayer
    actions_to: EnvLayer
    inputs: list[Input] = field(default_factory=list)
    wrappers: list[Wrapper] = field(default_factory=list)
    baked: list[EnvLayer] = field(default_factory=list)
    observation_layers: list[EnvLayer] = field(default_factory=list)
    action_layers: list[EnvLayer] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def read_wrappers(outer: EnvLayer, skip: Collection[str] = ()) -> LiveWrappers:
    """Read an environment's wrappers, apart from the classes in `skip`."""
    *layers, game = outer.chain()
    found = LiveWrappers(outer, observations_from=game, actions_to=game)
    for layer in layers:  # From the policy inward.
        if not layer.is_a(*skip):
            _add_layer(found, layer, game)
    found.left_out = _wrappers_in_other_processes(game) + found.left_out
    _describe_game(found)
    return found


def live_findings(found: LiveWrappers) -> list[Finding]:
    """Warn of a normalizer that cannot be the one that training used."""
    for layer in found.observation_layers:
        if layer.is_a("NormalizeObservation", "VecNormalize") and _is_untrained(layer):
            message = (
                f"This {layer.name} has seen at most one observation, so its statistics are not those of a training "
                "run. Pass the environment that the policy was trained in, or load its statistics into this one."
            )
            return [Finding("statistics-untrained", "warning", message)]
    return []


def live_facts(found: LiveWrappers) -> list[str]:
    """Say which wrappers are in the model."""
    facts = []
    for layer in found.baked:
        fact = f"{layer.name} is baked in, from the environment"
        is_one_of_several = layer.interface == "single" and getattr(found.outer.env, "num_envs", 1) > 1
        if layer.is_a("NormalizeObservation") and is_one_of_several:
            fact += "; each parallel environment has statistics of its own, and these are the first's"
        facts.append(fact)
    return facts


def keys_for_source(found: LiveWrappers, framework: Framework | None) -> dict[str, object]:
    """The keys under `source` that keep a source from adding a second time what `found` holds."""
    keys: dict[str, object] = {}
    if framework is not None:
        for name, own_keys in framework.wrapper_keys.items():
            if any(layer.is_a(name) for layer in found.baked):
                keys |= own_keys
    return keys


def action_keys(layer: EnvLayer) -> dict[str, object]:
    """The keys under `actions` for a layer's action space, unless that has several parts."""
    space = layer.space("action")
    if isinstance(space, DiscreteSpace):
        return {"branches": space.sizes}
    return {"continuous": space.low.size} if isinstance(space, Box) else {}


def through_real_wrappers(
    found: LiveWrappers, inputs: Sequence[Input], outputs: Sequence[Input], reference: Reference
) -> Reference:
    """Put copies of the real wrappers around `reference`, which reads `outputs`. The result reads the game's `inputs`.

    The stand-in game takes no notice of actions, so the whole episode can pass one wrapper after another.
    """

    def play_episode(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        steps = len(episode[0])
        if found.observation_layers:
            by_key = {one.key: values for one, values in zip(inputs, episode, strict=True)}
            observations = _observations_through(found, _as_the_game_gives(found, by_key), steps)
            episode = _as_the_policy_reads(found, observations, outputs)
        continuous, discrete = reference(episode)
        if continuous is not None:
            continuous = _actions_through(found, continuous, steps)
        return continuous, discrete

    return play_episode


def _add_layer(found: LiveWrappers, layer: EnvLayer, game: EnvLayer) -> None:
    """Note what `layer` does. It lies inside all the layers that `found` has so far."""
    effect = effect_of(found.outer, layer)
    if effect.observations is None and found.observations_from is game:
        found.observations_from = layer
    if effect.actions is None and found.actions_to is game:
        found.actions_to = layer

    entries = []
    is_left_out = effect.observations is None or effect.actions is None
    if effect.observations and found.observations_from is game:
        entries += effect.observations
        found.observation_layers.insert(0, layer)
    elif effect.observations:
        is_left_out = True
    if effect.actions and found.actions_to is game:
        entries += effect.actions
        found.action_layers.insert(0, layer)
    elif effect.actions:
        is_left_out = True

    if entries:
        found.wrappers = [Wrapper.model_validate(entry) for entry in entries] + found.wrappers
        found.baked.insert(0, layer)
    if effect.doubt:
        found.left_out.insert(0, f"{layer.name} ({effect.doubt})")
    elif is_left_out:
        found.left_out.insert(0, layer.name)


def _observations_through(found: LiveWrappers, observations: Leaves, steps: int) -> Leaves:
    """Pass an episode of the game's observations through copies of the wrappers, from the game outward."""
    for layer in reversed(found.outer.chain()):
        if layer in found.observation_layers:
            actions = example_episode(layer.space("action"), steps, within_bounds=True)
            observations = _play_for_check(found, layer, observations, actions).observations
        elif layer.is_a("DummyVecEnv", "SyncVectorEnv") and found.observations_from in layer.chain():
            # It stores observations in the type that their space declares, which may cut them short.
            for key, leaf in leaves(layer.space("observation")).items():
                observations[key] = observations[key].astype(leaf_dtype(leaf))
    return observations


def _actions_through(found: LiveWrappers, continuous: Array, steps: int) -> Array:
    """Pass the policy's [steps, n] actions through copies of the wrappers, from the policy inward."""
    for layer in reversed(found.action_layers):
        observations = example_episode(layer.wrapped.space("observation"), steps, within_bounds=True)
        shape = leaf_shape(leaves(layer.space("action"))[""])
        run = _play_for_check(found, layer, observations, {"": continuous.reshape(steps, *shape)})
        continuous = run.actions[""].reshape(steps, -1)
    return continuous


def _is_untrained(normalizer: EnvLayer) -> bool:
    statistics = normalizer.env.obs_rms
    all_moments = statistics.values() if isinstance(statistics, dict) else [statistics]
    for moments in all_moments:
        set_by_hand = moments.count < 0.5 and (np.any(moments.mean != 0) or np.any(moments.var != 1))
        if moments.count >= 2 or set_by_hand:
            return False
    return True


def _play_for_check(found: LiveWrappers, layer: EnvLayer, observations: Leaves, actions: Leaves) -> WrapperRun:
    try:
        return run_wrapper(found.outer, layer, observations, actions)
    except WrapperFailedError as error:
        raise CheckError(
            f"A copy of {layer.name} failed when the model was checked against it ({error}). If it cannot run without "
            f"the real game, list what it does under `wrappers` instead. {MAY_BE_OURS}",
            code="reference-mismatch",
        ) from error


def _as_the_game_gives(found: LiveWrappers, episode: Leaves) -> Leaves:
    """Inputs hold float32, and indices from 0. A key that the policy does not read is filled with legal values."""
    space = found.observations_from.space("observation")
    steps = len(next(iter(episode.values())))
    observations = example_episode(space, steps, within_bounds=True)
    for key, leaf in leaves(space).items():
        if key in episode:
            values = episode[key] + _starts(leaf)
            if leaf_dtype(leaf).kind != "f":
                values = values.round()
            observations[key] = values.astype(leaf_dtype(leaf)).reshape(steps, *leaf_shape(leaf))
    return observations


def _as_the_policy_reads(found: LiveWrappers, observations: Leaves, outputs: Sequence[Input]) -> list[Array]:
    spaces = leaves(found.observation_layers[-1].space("observation"))
    episode = []
    for one in outputs:
        values = observations[one.key]
        if one.categories:
            values = values.reshape(len(values), -1) - _starts(spaces[one.key])
        episode.append(np.ascontiguousarray(values.reshape(len(values), *one.shape), np.float32))
    return episode


def _starts(leaf: Leaf) -> Array:
    return np.array(leaf.starts if isinstance(leaf, DiscreteSpace) else 0)


def _describe_game(found: LiveWrappers) -> None:
    """Fill in `inputs`. A 2-D observation would be a buffer sensor, which is seldom meant if wrappers reshape it."""
    spaces = leaves(found.observations_from.space("observation"))
    inputs = [input_of(key, _before_vecnormalize(found, key, leaf)) for key, leaf in spaces.items()]
    results = {one.key: one for one in policy_side(found.wrappers, inputs)}
    for index, one in enumerate(inputs):
        policy_axes = len(results[one.key].shape) if one.key in results else 1
        if len(one.shape) != 2 or policy_axes == 2:
            continue
        found.wrappers.insert(0, Wrapper.model_validate({"reshape": one.shape, "key": one.key or None}))
        camera = Input.of_image((1, *one.shape), one.key, mapped_bounds(one, lambda bound: bound[None]), "chw")
        if policy_axes == 3 and camera.pixel_range:
            inputs[index] = camera
        else:
            inputs[index] = dataclasses.replace(one, shape=(one.size,), bounds=mapped_bounds(one, np.ravel))
    found.inputs = inputs


def _before_vecnormalize(found: LiveWrappers, key: str, leaf: Leaf) -> Leaf:
    """VecNormalize overwrites the space of an image in a Dict, even in the game. It was one of bytes."""
    if not (key and isinstance(leaf, Box) and len(leaf.shape) == 3 and leaf.dtype.kind == "f"):
        return leaf
    for layer in found.observation_layers:
        if not layer.is_a("VecNormalize") or key not in layer.env.obs_rms:
            continue
        if (leaf.low == -layer.env.clip_obs).all() and (leaf.high == layer.env.clip_obs).all():
            return Box(np.zeros(leaf.shape), np.full(leaf.shape, 255.0), np.dtype(np.uint8))
    return leaf


def _wrappers_in_other_processes(game: EnvLayer) -> list[str]:
    """Those wrappers cannot be copied, and asking for them could end the worker. Their names can be had safely."""
    if not game.is_a("SubprocVecEnv", "AsyncVectorEnv"):
        return []
    if game.env.closed:
        return [f"whatever was inside {game.name} (it is closed, so we could not look)"]
    call = game.env.env_method if game.interface == "vec_env" else game.env.call
    text = call("__str__")[0]
    # The text is as <TimeLimit<ClipAction<Game instance>>>, so the last name is the game's.
    names = re.findall(r"<(\w+)(?=<| instance>)", text)[:-1]
    advice = f"it is in a process of {game.name}, out of our reach; train with DummyVecEnv or SyncVectorEnv"
    return [f"{name} ({advice})" for name in reversed(names) if name not in HARMLESS]
