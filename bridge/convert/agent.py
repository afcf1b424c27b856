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
    if is_game(profile.behavior):
        agent = _agent_in_game(profile, profile.behavior)
    else:
        agent = _agent_in_file(profile, profile.behavior)
    # Old demos end in an empty vector sensor, which no supported version of ML-Agents gives an agent.
    sensors = tuple(sensor for sensor in agent.sensors if sensor.size)
    if sensors != agent.sensors[: len(sensors)]:
        raise InputError(
            f"The agent in {profile.behavior} has a sensor with no values, which no model takes: {agent}. Remove it.",
            code="behavior-mismatch",
        )
    return dataclasses.replace(agent, sensors=sensors)


def _agent_in_game(profile: Profile, game: Path) -> Behavior:
    from bridge.unity.assets.read import choose_behavior

    name = profile.game_behavior_name
    behaviors = profile.game_agents or read_game(game_settings(game, profile.validation), name)
    if name is None:
        name = _name_like_policy(behaviors, profile)
    return choose_behavior(behaviors, name, game_label(game))


def _agent_in_file(profile: Profile, file: Path) -> Behavior:
    from bridge.unity.assets.read import read_behavior, read_behaviors

    name = profile.behavior_name
    if name is None and profile.source.policy is not None:
        name = _name_like_policy(read_behaviors(file), profile)
    return read_behavior(file, name, model=profile.output)


def _name_like_policy(behaviors: Sequence[Behavior], profile: Profile) -> str | None:
    if any(behavior.name == profile.source.policy for behavior in behaviors):
        return profile.source.policy
    return None


def with_agent(profile: Profile, agent: Behavior) -> Profile:
    """`profile` with the agent's sensors and actions wherever it gives none."""
    actions = {"continuous": agent.continuous, "branches": agent.branches}
    if agent.gaps:  # An actuator that the file cannot show may add what is missing.
        actions = {key: value for key, value in actions.items() if value}
    actions.update(profile.actions.model_dump(exclude_none=True))
    changes: dict[str, object] = {"actions": profile.actions.model_copy(update=actions)}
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
    # With the agent's actions, but with the sensors that the policy itself asks for.
    with_own_sensors = _try_build(build, profile.model_copy(update={"actions": filled.actions}))
    if with_own_sensors is None and agent.gaps:
        # What the agent's file cannot show may be just what is missing: a sensor, or else an actuator too.
        return build(profile)

    offer = ""
    arrangement = None
    if with_own_sensors and profile.observations is None:
        arrangement = arrange_sensors(agent.sensors, with_own_sensors.observations.sensors)
    if arrangement:
        arranged = _try_build(build, filled.model_copy(update={"observations": arrangement.observations}))
        if arranged and arrangement.certain:
            return arranged
        if arranged:
            offer = "If training left out the sensors that are marked `ignore` here, add to a profile:\n"
            offer += arrangement.as_lines()
    if with_own_sensors and agent.gaps and compare_with_agent(with_own_sensors.behavior, agent).ok:
        return with_own_sensors
    if isinstance(error, MissingKeyError):
        raise error

    where = game_label(profile.behavior or Path())
    unfitted = with_own_sensors or _try_build(build, profile)
    if unfitted is None:
        raise InputError(f"{error}\n    The agent in {where} has {agent}.", code="behavior-mismatch") from error
    lines = [f"The policy does not fit the agent in {where}.", side_by_side(unfitted.behavior, agent)]
    # The builder's own words for a misfit would only repeat both sides.
    if not str(error).startswith("The agent's"):
        lines.append(str(error))
    lines.append(changes_in_unity(unfitted.behavior, agent))
    lines.append(offer or _frame_stack_offer(filled, unfitted.behavior, agent, build))
    raise InputError("\n".join(lines).rstrip(), code="behavior-mismatch") from error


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
    if _try_build(build, filled.with_source(frame_stack=frames)) is None:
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
