"""The agent that a profile's `behavior` names: it fills the profile's gaps, and the model must fit it."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.checks.fit import changes_in_unity, compare_with_agent, side_by_side
from bridge.checks.images import check_image_sensors
from bridge.checks.observations import check_observations
from bridge.convert.sensors import arrange_sensors
from bridge.errors import ActionMismatchError, InputError, MissingKeyError, ObservationMismatchError
from bridge.findings import Finding
from bridge.profile import Observation, Profile
from bridge.unity.game import game_label, game_settings, is_game, read_game

if TYPE_CHECKING:
    from bridge.builder import ContractModule

ModuleBuilder = Callable[[Profile], "ContractModule"]


def read_agent(profile: Profile) -> Behavior | None:
    """The agent in the profile's prefab, scene, demo or game.

    Of several, one named like the policy is taken, or else one that has the output in its Model field.
    """
    if profile.behavior is None:
        return None
    from bridge.unity.assets.read import choose_behavior, read_behavior, read_behaviors

    name = profile.behavior_name
    behaviors: Sequence[Behavior] = ()
    if is_game(profile.behavior):
        settings, name = game_settings(profile.behavior, profile.validation), profile.game_behavior_name
        behaviors = profile.game_agents or read_game(settings, name)
    elif name is None and profile.source.policy is not None:
        behaviors = read_behaviors(profile.behavior)
    if name is None and profile.source.policy in [behavior.name for behavior in behaviors]:
        name = profile.source.policy
    if is_game(profile.behavior):
        agent = choose_behavior(behaviors, name, game_label(profile.behavior))
    else:
        agent = read_behavior(profile.behavior, name, model=profile.output)
    # Old demos end in an empty vector sensor, which no supported version of ML-Agents gives an agent.
    sensors = tuple(sensor for sensor in agent.sensors if sensor.size)
    if sensors != agent.sensors[: len(sensors)]:
        raise InputError(
            f"The agent in {profile.behavior} has a sensor with no values, which no model takes: {agent}. Remove it.",
            code="behavior-mismatch",
        )
    return dataclasses.replace(agent, sensors=sensors)


def with_agent(profile: Profile, agent: Behavior) -> Profile:
    """`profile` with the agent's sensors and actions wherever it gives none."""
    given = profile.actions.model_dump(exclude_none=True)
    shown = {"continuous": agent.continuous, "branches": agent.branches}
    if agent.gaps:  # An actuator that the file cannot show may add what is missing.
        shown = {key: value for key, value in shown.items() if value}
    changes: dict[str, object] = {"actions": profile.actions.model_copy(update=shown | given)}
    if profile.observations is None:
        changes["observations"] = tuple(
            Observation.model_construct(shape=sensor.shape, goal=sensor.goal) for sensor in agent.sensors
        )
    return profile.model_copy(update=changes)


def build_for_agent(profile: Profile, agent: Behavior, build: ModuleBuilder) -> tuple["ContractModule", list[Finding]]:
    """The module that `build` makes of the profile once it is fitted to the agent, and what the user should know."""
    findings = []
    try:
        module = build(with_agent(profile, agent))
    except (ObservationMismatchError, ActionMismatchError, MissingKeyError) as error:
        if isinstance(error, MissingKeyError) and "observations" not in error.keys:
            raise
        module = _build_after_misfit(profile, agent, build, error)
        if profile.observations is None:
            findings = _ignored_sensors(module.observations.sensors, agent)
    return module, findings + check_fit(module.behavior, agent, profile)


def _build_after_misfit(profile: Profile, agent: Behavior, build: ModuleBuilder, error: InputError) -> "ContractModule":
    """Learn what the policy reads by building it alone, and then share the agent's sensors out among its inputs."""
    filled = with_agent(profile, agent)
    with_actions = _try_build(build, profile.model_copy(update={"actions": filled.actions}))
    if with_actions is None and agent.gaps:
        # What the agent's file cannot show may be just what is missing: a sensor, or else an actuator too.
        return build(profile)
    offer = ""
    if with_actions and profile.observations is None:
        arrangement = arrange_sensors(agent.sensors, with_actions.observations.sensors)
        if arrangement:
            module = _try_build(build, filled.model_copy(update={"observations": arrangement.observations}))
            if module and arrangement.certain:
                return module
            if module:
                offer = "If training left out the sensors that are marked `ignore` here, add to a profile:\n"
                offer += arrangement.as_lines()
    if with_actions and agent.gaps and compare_with_agent(with_actions.behavior, agent).ok:
        return with_actions
    if isinstance(error, MissingKeyError):
        raise error

    where = game_label(profile.behavior or Path())
    alone = with_actions or _try_build(build, profile)
    if alone is None:
        raise InputError(f"{error}\n    The agent in {where} has {agent}.", code="behavior-mismatch") from error
    lines = [f"The policy does not fit the agent in {where}.", side_by_side(alone.behavior, agent)]
    # The builder's own words for a misfit would only repeat both sides.
    if not str(error).startswith("The agent's"):
        lines.append(str(error))
    lines.append(changes_in_unity(alone.behavior, agent))
    offer = offer or _frame_stack_offer(filled, alone.behavior, agent, build)
    raise InputError("\n".join([*lines, offer]).rstrip(), code="behavior-mismatch") from error


def _try_build(build: ModuleBuilder, profile: Profile) -> "ContractModule | None":
    with contextlib.suppress(InputError):
        return build(profile)
    return None


def _frame_stack_offer(filled: Profile, model: Behavior, agent: Behavior, build: ModuleBuilder) -> str:
    """The lines for a policy that reads a whole multiple of what the agent sends, if they make it fit."""
    sent = sum(sensor.size for sensor in agent.sensors)
    frames, rest = divmod(sum(sensor.size for sensor in model.sensors), sent or 1)
    if rest or frames < 2:
        return ""
    source = filled.source.model_copy(update={"frame_stack": frames})
    if _try_build(build, filled.model_copy(update={"source": source})) is None:
        return ""
    return f"If training stacked {frames} frames, add to a profile:\n    source:\n      frame_stack: {frames}"


def _ignored_sensors(observations: Sequence[Observation], agent: Behavior) -> list[Finding]:
    findings = []
    for observation, sensor in zip(observations, agent.sensors, strict=False):
        if observation.ignore:
            message = (
                f"The policy has no input for the agent's {sensor}, so the model ignores it. That is right only if "
                "the policy was trained without it."
            )
            findings.append(Finding("sensor-ignored", "warning", message))
    return findings


def check_fit(model: Behavior, agent: Behavior, profile: Profile) -> list[Finding]:
    """Refuse a model that the agent cannot use, and warn where the agent's file does not show all of it."""
    fit = compare_with_agent(model, agent)
    # Unity only warns of a sensor that the model ignores. Here the profile must say so, with `ignore`.
    if not fit.ok or len(agent.sensors) > len(model.sensors):
        fix = changes_in_unity(model, agent)
        if profile.observations is not None or profile.actions.model_fields_set:
            fix = "Correct `observations` and `actions`, or leave them out to take the agent's."
        where = game_label(profile.behavior or Path())
        raise InputError(
            f"The model does not fit the agent in {where}.\n{side_by_side(model, agent)}\n{fix}",
            code="behavior-mismatch",
        )
    if not agent.gaps:
        return []
    message = f"{profile.behavior} cannot show the whole agent, so compare the rest yourself. {' '.join(agent.gaps)}"
    return [Finding("behavior-incomplete", "warning", message)]


def check_sensors(model: onnx.ModelProto, expected: Behavior, agent: Behavior, profile: Profile) -> list[Finding]:
    """Warn where the agent's sensors give other values than in training, as far as its file shows."""
    findings = check_image_sensors(agent)
    recorded = demo_observations(profile, expected)
    if recorded:
        findings += check_observations(model, expected.sensors, agent.sensors, recorded, str(profile.behavior))
    return findings


def demo_observations(profile: Profile, behavior: Behavior) -> list[Array] | None:
    """The observations that the game recorded, if the profile's agent comes from a demo that fits `behavior`."""
    if profile.behavior is None:
        return None
    from bridge.unity.assets import read_observations

    observations = [values for values in read_observations(profile.behavior) or () if values.size]
    shapes = [values.shape[1:] for values in observations]
    if not observations or shapes != [sensor.shape for sensor in behavior.sensors]:
        return None
    return observations
