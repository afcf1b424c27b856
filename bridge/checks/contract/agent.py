"""A model against the agent that is to use it."""

from collections.abc import Sequence

from bridge import contract
from bridge.behavior import Behavior, Sensor, within
from bridge.checks.faults import Fault, Faults
from bridge.runner import Signature

_SPLIT = "A profile's `behavior` key makes `mlagents-bridge convert` fit the model to the agent's sensors."


def fit(signature: Signature, agent: Behavior) -> Faults:
    """With gaps in `agent`, whatever further sensors or actions would explain is not called a mismatch."""
    model = signature.behavior
    sensors, actions = list(_sensors(signature, agent)), list(_actions(signature, agent))
    unknown = []
    if agent.gaps and sensors and _could_have_more_sensors(signature, agent):
        sensors, unknown = [], ["sensors"]
    if agent.gaps and actions and _could_have_more_actions(signature, agent):
        actions, unknown = [], [*unknown, "actions"]
    yield from (*sensors, *actions)
    gaps = "; ".join(gap.rstrip(".") for gap in agent.gaps)
    if unknown:
        message = (
            f"The {' and '.join(unknown)} could not be compared, since the file does not show the whole agent: {gaps}. "
            f"It shows {agent}. The model expects {model}. A .demo recorded from the agent shows all of its sensors."
        )
        yield Fault("behavior-incomplete", "warning", message)
    elif agent.gaps:
        yield Fault("behavior-incomplete", "note", f"The agent may have more than the file shows: {gaps}.")


def _inputs_for(signature: Signature, sensors: Sequence[Sensor]) -> dict[str, Sensor]:
    """The input that Unity fills from each sensor. Format 2 joins the vectors, and counts images apart."""
    numbered = {contract.observation(index): sensor for index, sensor in enumerate(sensors)}
    if not signature.legacy:
        return numbered
    images = (sensor for sensor in sensors if sensor.kind == "image")
    inputs = {f"{contract.VISUAL_OBSERVATION_PREFIX}{index}": sensor for index, sensor in enumerate(images)}
    inputs |= {name: sensor for name, sensor in numbered.items() if sensor.kind == "buffer"}
    total = sum(sensor.size for sensor in sensors if sensor.kind == "vector")
    if total or contract.VECTOR_OBSERVATION in signature.inputs:
        inputs[contract.VECTOR_OBSERVATION] = Sensor((total,), "all vector sensors together")
    return inputs


def _sensors(signature: Signature, agent: Behavior) -> Faults:
    sensors = _inputs_for(signature, agent.sensors)
    has = f"The agent has: {', '.join(map(str, agent.sensors)) or 'no sensor'}."
    for name in signature.sensor_inputs:
        shape = signature.inputs[name].sensed
        if name not in sensors:
            message = (
                f"The model takes `{name}` {list(shape)}, but the agent has no sensor for it, so Unity throws a "
                f"UnityAgentsException at the first decision. {has} Add the sensor that it was trained with."
            )
            yield Fault("sensor-missing", "error", message, inspector=True, throws="decision")
        elif shape != sensors[name].shape:
            message = (
                f"The model takes `{name}` as {list(shape)}, but Unity fills it from the sensor {sensors[name]}. The "
                f"game runs, and the policy reads the wrong numbers. {_advice(signature, agent, shape, sensors[name])}"
            )
            yield Fault("sensor-shape", "error", message, inspector=True)
    for name, sensor in sensors.items():
        if name not in signature.inputs:
            message = (
                f"The model has no input `{name}`, so the Inspector warns and the sensor {sensor} is ignored. That is "
                "harmless only if the policy was trained without it."
            )
            yield Fault("sensor-ignored", "warning", message, inspector=True)


def _advice(signature: Signature, agent: Behavior, shape: tuple[int, ...], sensor: Sensor) -> str:
    wanted, given = ([each.shape for each in side.sensors] for side in (signature.behavior, agent))
    size = Sensor(shape).size
    if sorted(wanted) == sorted(given):
        return "The sensors are right but in another order. Unity sorts them by name, so rename them."
    if sensor.kind == "image" and shape == (*sensor.shape[1:], sensor.shape[0]):
        return "The model's image is channel last; it must be declared [batch, C, H, W] on every runtime."
    if len(given) > 1 and size == sum(each.size for each in agent.sensors):
        return f"The model wants all sensors joined into one. {_SPLIT}"
    if sensor.kind == "vector" and len(shape) == 1 and 0 < sensor.size < size and size % sensor.size == 0:
        return f"If it was trained on stacked observations, set Stacked Vectors so that {size} values arrive."
    return "Give the agent the sensors that the policy was trained with."


def _actions(signature: Signature, agent: Behavior) -> Faults:
    model = signature.behavior
    if signature.unsized:
        # The missing constant is the fault, and leaves nothing to compare.
        return
    if model.continuous != agent.continuous:
        found = f"The model gives {model.continuous} continuous actions, but the agent has {agent.continuous}"
        yield _mismatch("continuous-size", found, model.continuous, agent.continuous)
    if signature.legacy and sum(model.branches) != sum(agent.branches):
        found = f"The model has {sum(model.branches)} discrete actions, but the agent has {list(agent.branches)}"
        yield _mismatch("discrete-size", found, sum(model.branches), sum(agent.branches))
    elif not signature.legacy and model.branches != agent.branches:
        found = f"The model has the discrete branches {list(model.branches)}, but the agent {list(agent.branches)}"
        yield _mismatch("discrete-size", found, len(model.branches), len(agent.branches))
    previous = signature.inputs.get(contract.PREVIOUS_ACTION)
    if previous and previous.row[-1:] != (len(agent.branches),):
        message = (
            f"`{contract.PREVIOUS_ACTION}` is {list(previous.dims)}, but must be as wide as the agent has branches."
        )
        yield Fault("discrete-size", "error", f"{message} It has {len(agent.branches)}.", inspector=True)


def _mismatch(code: str, found: str, gives: int, takes: int) -> Fault:
    if gives > takes:
        effect = "Unity throws at the first decision"
    else:
        effect = "the remaining actions stay 0" if gives < takes else "actions and masks do not mean what they should"
    fix = "Set Actions in Behavior Parameters as in training, or correct `actions` in the profile and convert again."
    throws = gives > takes
    return Fault(code, "error", f"{found}, so {effect}. {fix}", inspector=True, throws="decision" if throws else None)


def _could_have_more_sensors(signature: Signature, agent: Behavior) -> bool:
    model = signature.behavior
    if not signature.legacy:
        return within([sensor.shape for sensor in agent.sensors], [sensor.shape for sensor in model.sensors])
    shown, wanted = (
        {
            kind: [sensor.shape for sensor in side.sensors if sensor.kind == kind]
            for kind in ("vector", "buffer", "image")
        }
        for side in (agent, model)
    )
    vectors_fit = sum(map(sum, shown["vector"])) <= sum(map(sum, wanted["vector"]))
    return vectors_fit and all(within(shown[kind], wanted[kind]) for kind in ("buffer", "image"))


def _could_have_more_actions(signature: Signature, agent: Behavior) -> bool:
    model = signature.behavior
    discrete = (
        sum(agent.branches) <= sum(model.branches) if signature.legacy else within(agent.branches, model.branches)
    )
    return discrete and agent.continuous <= model.continuous
