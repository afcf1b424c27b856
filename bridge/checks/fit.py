"""Whether a model fits an agent. `convert`, `check` and `validate` all ask here, so they give the same answer."""

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from bridge import contract
from bridge.behavior import Behavior, Sensor, within, without_team
from bridge.checks.faults import Fault
from bridge.findings import Finding
from bridge.messages import BLANK, shell_word
from bridge.runner import Signature

_SPLIT = "With --behavior, `mlagents-bridge convert` splits it across the agent's sensors."


@dataclass(frozen=True)
class Fit:
    """What a model expects, what an agent has, and each difference between the two."""

    model: Behavior
    agent: Behavior
    faults: tuple[Fault, ...]

    @property
    def ok(self) -> bool:
        """Whether the model can drive the agent. As in Unity, it may ignore a sensor; that is a warning."""
        return not any(fault.severity == "error" for fault in self.faults)

    @property
    def exact(self) -> bool:
        """Whether the two are known to have the same sensors and actions."""
        return all(fault.severity == "note" for fault in self.faults)

    @property
    def differs(self) -> bool:
        """Whether a sensor or an action is known to differ."""
        return any(fault.inspector for fault in self.faults)

    @property
    def findings(self) -> list[Finding]:
        """The differences, each with its effect and its fix."""
        return [Finding(fault.code, fault.severity, fault.message) for fault in self.faults]

    def advice_for(self, source: object) -> str:
        """Whole lines to end a message with: both sides, and what would mend the difference.

        `source` is what `--behavior` takes for this agent: a file, a build, `simulated` or `editor`.
        """
        lines = [side_by_side(self.model, self.agent)]
        if _sensors_can_be_regrouped(self.model, self.agent) and _actions_can_be_regrouped(self.model, self.agent):
            command = f"mlagents-bridge convert {BLANK} --behavior {shell_word(source)}"
            if self.agent.name:
                command += f" --behavior-name {shell_word(without_team(self.agent.name))}"
            lines += [f"The sizes add up, so convert the checkpoint ({BLANK}) again, for this agent:", f"    {command}"]
        else:
            lines.append(changes_in_unity(self.model, self.agent))
        return "\n".join(lines)


def side_by_side(model: Behavior, agent: Behavior) -> str:
    """Two indented lines for a message: what the agent has, and what the model has."""
    return f"    The agent has {agent}.\n    The model has {model}."


def changes_in_unity(model: Behavior, agent: Behavior) -> str:
    """What to change on an agent that no conversion can fit the model to, in the Inspector's words."""
    changes = []
    if not _sensors_can_be_regrouped(model, agent):
        changes.append(_sensor_change(model, agent))
    if model.continuous != agent.continuous:
        changes.append(f"Continuous Actions {model.continuous}")
    if not _branches_multiply_to(model.branches, agent.branches):
        changes.append(f"Discrete Branches {len(model.branches)}")
        changes += [f"Branch {index} Size {size}" for index, size in enumerate(model.branches)]
    if not changes:
        return "Check that this is the agent that the policy was trained for."
    return f"If the policy was trained for this agent, give the agent what it had then: {'; '.join(changes)}."


def _sensor_change(model: Behavior, agent: Behavior) -> str:
    if not (_has_one_vector(model) and _has_one_vector(agent) and agent.sensors[0].stacked_frames == 1):
        return f"the sensors {', '.join(map(str, model.sensors))}"
    wanted, given = model.sensors[0].size, agent.sensors[0].size
    change = f"Vector Observation Space Size {wanted}"
    if _could_be_stacked_to(given, wanted):
        change += f", or else Stacked Vectors {wanted // given}"
    return change


def _has_one_vector(behavior: Behavior) -> bool:
    return len(behavior.sensors) == 1 and behavior.sensors[0].kind == "vector"


def _could_be_stacked_to(size: int, stacked_size: int) -> bool:
    return 0 < size < stacked_size and stacked_size % size == 0


def _sensors_can_be_regrouped(model: Behavior, agent: Behavior) -> bool:
    """Whether the agent sends what the model reads, if in other pieces or with sensors to spare."""
    if sum(sensor.size for sensor in model.sensors) == sum(sensor.size for sensor in agent.sensors):
        return True
    for kind in ("image", "buffer"):
        if not within(sorted(_shapes(model, kind)), sorted(_shapes(agent, kind))):
            return False
    return _vector_size(model) in (0, _vector_size(agent))


def _actions_can_be_regrouped(model: Behavior, agent: Behavior) -> bool:
    return model.continuous == agent.continuous and _branches_multiply_to(model.branches, agent.branches)


def _branches_multiply_to(flattened: tuple[int, ...], branches: tuple[int, ...]) -> bool:
    """Whether each of `flattened` is the product of a run of `branches`."""
    if math.prod(flattened) != math.prod(branches):
        return False
    ends = set(itertools.accumulate(branches, operator.mul))
    return ends.issuperset(itertools.accumulate(flattened, operator.mul))


@dataclass(frozen=True)
class _ModelNeeds:
    """What is compared of a model. `inputs` gives the shape of the sensor that each input needs."""

    behavior: Behavior
    inputs: dict[str, tuple[int, ...]]
    format_2: bool = False
    actions_known: bool = True
    previous_action: tuple[int, ...] | None = None


def compare_with_agent(model: Signature | Behavior, agent: Behavior) -> Fit:
    """Compare a model file's signature, or the behavior of a model that is not written yet, with an agent.

    Where `agent` has gaps, a difference that further sensors or actions would explain is not called a mismatch.
    """
    needs = _needs_of(model)
    faults: list[Fault] = []
    undecided = []
    sensor_faults = list(_sensor_faults(needs, agent))
    if sensor_faults and agent.gaps and _could_have_more_sensors(needs, agent):
        undecided.append("sensors")
    else:
        faults += sensor_faults
    action_faults = list(_action_faults(needs, agent))
    if action_faults and agent.gaps and _could_have_more_actions(needs, agent):
        undecided.append("actions")
    else:
        faults += action_faults

    gaps = "; ".join(gap.rstrip(".") for gap in agent.gaps)
    if undecided:
        message = (
            f"The {' and '.join(undecided)} could not be compared, since the file does not show the whole agent: "
            f"{gaps}. It shows {agent}. The model expects {needs.behavior}. A .demo recorded from the agent shows all "
            "of its sensors."
        )
        faults.append(Fault("behavior-incomplete", "warning", message))
    elif agent.gaps:
        faults.append(Fault("behavior-incomplete", "note", f"The agent may have more than the file shows: {gaps}."))
    return Fit(needs.behavior, agent, tuple(faults))


def _needs_of(model: Signature | Behavior) -> _ModelNeeds:
    if isinstance(model, Behavior):
        inputs = {contract.observation(index): sensor.shape for index, sensor in enumerate(model.sensors)}
        return _ModelNeeds(model, inputs)
    previous = model.inputs.get(contract.PREVIOUS_ACTION)
    return _ModelNeeds(
        model.behavior,
        {name: model.inputs[name].sensed for name in model.sensor_inputs},
        format_2=model.legacy,
        actions_known=not model.unsized,
        previous_action=previous.row if previous else None,
    )


def _shapes(behavior: Behavior, kind: str | None = None) -> list[tuple[int, ...]]:
    return [sensor.shape for sensor in behavior.sensors if kind in (None, sensor.kind)]


def _vector_size(behavior: Behavior) -> int:
    return sum(sensor.size for sensor in behavior.sensors if sensor.kind == "vector")


def _sensors_by_input(model: _ModelNeeds, agent: Behavior) -> dict[str, Sensor]:
    """The input that Unity fills from each sensor. Format 2 joins the vectors, and counts images apart."""
    inputs = {}
    images = 0
    for index, sensor in enumerate(agent.sensors):
        if not model.format_2 or sensor.kind == "buffer":
            inputs[contract.observation(index)] = sensor
        elif sensor.kind == "image":
            inputs[f"{contract.VISUAL_OBSERVATION_PREFIX}{images}"] = sensor
            images += 1
    if model.format_2 and (_vector_size(agent) or contract.VECTOR_OBSERVATION in model.inputs):
        inputs[contract.VECTOR_OBSERVATION] = Sensor((_vector_size(agent),), "all vector sensors together")
    return inputs


def _sensor_faults(model: _ModelNeeds, agent: Behavior) -> Iterator[Fault]:
    sensors = _sensors_by_input(model, agent)
    for name, shape in model.inputs.items():
        if name not in sensors:
            listed = ", ".join(map(str, agent.sensors)) or "no sensor"
            message = (
                f"The model takes `{name}` {list(shape)}, but the agent has no sensor for it, so Unity throws a "
                f"UnityAgentsException at the first decision. The agent has: {listed}. Add the sensor that it was "
                "trained with."
            )
            yield Fault("sensor-missing", "error", message, inspector=True, throws="decision")
        elif shape != sensors[name].shape:
            advice = _shape_advice(model.behavior, agent, Sensor(shape), sensors[name])
            message = (
                f"The model takes `{name}` as {list(shape)}, but Unity fills it from the sensor {sensors[name]}. The "
                f"game runs, and the policy reads the wrong numbers. {advice}"
            )
            yield Fault("sensor-shape", "error", message, inspector=True)
    for name, sensor in sensors.items():
        if name not in model.inputs:
            message = (
                f"The model has no input `{name}`, so the Inspector warns and the sensor {sensor} is ignored. That is "
                "harmless only if the policy was trained without it."
            )
            yield Fault("sensor-ignored", "warning", message, inspector=True)


def _shape_advice(model: Behavior, agent: Behavior, wanted: Sensor, given: Sensor) -> str:
    if sorted(_shapes(model)) == sorted(_shapes(agent)):
        return "The sensors are right but in another order. Unity sorts them by name, so rename them."
    if given.kind == "image" and wanted.shape == (*given.shape[1:], given.shape[0]):
        return "The model's image is channel last; it must be declared [batch, C, H, W] on every runtime."
    if len(agent.sensors) > 1 and wanted.size == sum(sensor.size for sensor in agent.sensors):
        return f"The model wants all sensors joined into one. {_SPLIT}"
    both_vectors = given.kind == "vector" and len(wanted.shape) == 1
    if both_vectors and _could_be_stacked_to(given.size, wanted.size):
        return f"If it was trained on stacked observations, set Stacked Vectors so that {wanted.size} values arrive."
    return "Give the agent the sensors that the policy was trained with."


def _action_faults(model: _ModelNeeds, agent: Behavior) -> Iterator[Fault]:
    if not model.actions_known:
        # The missing constant is the fault, and leaves nothing to compare.
        return
    continuous, branches = model.behavior.continuous, model.behavior.branches
    if continuous != agent.continuous:
        found = f"The model gives {continuous} continuous actions, but the agent has {agent.continuous}"
        yield _size_fault("continuous-size", found, continuous, agent.continuous)
    if model.format_2:
        if sum(branches) != sum(agent.branches):
            found = f"The model has {sum(branches)} discrete actions, but the agent has {list(agent.branches)}"
            yield _size_fault("discrete-size", found, sum(branches), sum(agent.branches))
    elif branches != agent.branches:
        found = f"The model has the discrete branches {list(branches)}, but the agent {list(agent.branches)}"
        yield _size_fault("discrete-size", found, len(branches), len(agent.branches))
    if model.previous_action is not None and model.previous_action[-1:] != (len(agent.branches),):
        message = (
            f"`{contract.PREVIOUS_ACTION}` is {list(model.previous_action)} for each agent, but must be as wide as the "
            f"agent has branches. It has {len(agent.branches)}."
        )
        yield Fault("discrete-size", "error", message, inspector=True)


def _size_fault(code: str, found: str, model_size: int, agent_size: int) -> Fault:
    fix = "Set Actions in Behavior Parameters as in training, or convert again with --behavior."
    if model_size > agent_size:
        message = f"{found}, so Unity throws at the first decision. {fix}"
        return Fault(code, "error", message, inspector=True, throws="decision")
    if model_size < agent_size:
        return Fault(code, "error", f"{found}, so the remaining actions stay 0. {fix}", inspector=True)
    return Fault(code, "error", f"{found}, so actions and masks do not mean what they should. {fix}", inspector=True)


def _could_have_more_sensors(model: _ModelNeeds, agent: Behavior) -> bool:
    if not model.format_2:
        return within(_shapes(agent), _shapes(model.behavior))
    return (
        _vector_size(agent) <= _vector_size(model.behavior)
        and within(_shapes(agent, "buffer"), _shapes(model.behavior, "buffer"))
        and within(_shapes(agent, "image"), _shapes(model.behavior, "image"))
    )


def _could_have_more_actions(model: _ModelNeeds, agent: Behavior) -> bool:
    if agent.continuous > model.behavior.continuous:
        return False
    if model.format_2:
        return sum(agent.branches) <= sum(model.behavior.branches)
    return within(agent.branches, model.behavior.branches)
