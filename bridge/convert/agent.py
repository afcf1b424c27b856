"""The agent that a profile's `behavior` names: it fills the profile's gaps, and the model must fit it."""

import dataclasses

import onnx

from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.checks.fit import compare_with_agent
from bridge.checks.images import check_image_sensors
from bridge.checks.observations import check_observations
from bridge.errors import InputError
from bridge.findings import Finding
from bridge.profile import Observation, Profile


def read_agent(profile: Profile) -> Behavior | None:
    """The agent in the profile's prefab, scene or demo.

    Of several, one named like the policy is taken, or else one that has the output in its Model field.
    """
    if profile.behavior is None:
        return None
    from bridge.unity.assets import read_behavior, read_behaviors

    name = profile.behavior_name
    if name is None and profile.source.policy is not None:
        names = [behavior.name for behavior in read_behaviors(profile.behavior)]
        if profile.source.policy in names:
            name = profile.source.policy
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


def check_fit(model: Behavior, agent: Behavior, profile: Profile) -> list[Finding]:
    """Refuse a model that the agent cannot use, and warn where the agent's file does not show all of it."""
    fit = compare_with_agent(model, agent)
    # Unity only warns of a sensor that the model ignores. Here the profile must say so, with `ignore`.
    if not fit.ok or len(agent.sensors) > len(model.sensors):
        raise InputError(
            f"The model does not fit the agent in {profile.behavior}. {fit.both_sides} "
            "Correct `observations` and `actions`, or leave them out to take the agent's.",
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
