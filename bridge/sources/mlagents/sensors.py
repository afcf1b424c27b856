"""The sensors' sizes and goals, which a checkpoint of Unity's trainer records only in part."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from bridge.behavior import Sensor
from bridge.errors import MissingKeyError, ObservationMismatchError
from bridge.messages import BLANK
from bridge.profile import Profile
from bridge.sources.mlagents.exports import TrainerExport, exported_sensors
from bridge.sources.mlagents.processors import Processor

_MAX_GOAL_SEARCH = 12


def settle_sensors(
    processors: Sequence[Processor],
    vector_total: int,
    goal_width: int,
    profile: Profile,
    export: TrainerExport | None,
    file: Path,
) -> list[str]:
    """Fill in each processor's shape and whether it is a goal, or ask for all that is missing. Returns facts.

    The weights show how many values the vectors hold together, `vector_total`, and the goals, `goal_width`.
    """
    vectors = [one for one in processors if one.kind == "vector"]
    if len(vectors) == 1 and vectors[0].shape == (None,):
        vectors[0].shape = (vector_total,)

    stated = [Sensor(one.shape, goal=one.goal) for one in profile.read_sensors]
    exported = exported_sensors(export) if export else []
    facts = []
    for kind in ("vector", "image", "buffer"):
        own = [one for one in processors if one.kind == kind]
        if not any(None in one.shape for one in own):
            continue
        # A twin knows best, except that a game is free to give a buffer another capacity.
        twin_decides = export is not None and export.is_twin and kind != "buffer"
        if export and (twin_decides or not stated) and _take_shapes(own, exported, vector_total):
            facts.append(f"{kind} sizes are taken from {export.path.name}")
        elif stated and not _take_shapes(own, stated, vector_total):
            raise ObservationMismatchError(
                f"The agent's sensors (observations) do not fit the policy. The agent has "
                f"{', '.join(map(str, stated))}. {file} was trained with {_describe(processors, vector_total)}. "
                "Correct the shapes, or mark a sensor that the policy never saw with `ignore: true`."
            )
    for vector in vectors:
        vector.width = sum(vector.known_shape)

    goals = _find_goals(processors, goal_width, stated, exported, file) if goal_width else []
    if goal_width and not goals:
        raise _question(processors, vector_total, file, goal_width=goal_width)
    if any(None in one.shape for one in processors):
        raise _question(processors, vector_total, file)
    for goal in goals:
        goal.goal = True
    for index, processor in enumerate(processors):
        if processor.goal:
            facts.append(f"sensor {index} is a goal, from which the last hidden layer's weights are computed")
    return facts


def _take_shapes(processors: Sequence[Processor], sensors: Sequence[Sensor], vector_total: int) -> bool:
    """Give processors of one kind the shapes of the sensors of that kind, if they fit."""
    kind = processors[0].kind
    shapes = [sensor.shape for sensor in sensors if sensor.kind == kind]
    if len(shapes) != len(processors) or not all(map(Processor.fits, processors, shapes)):
        return False
    if kind == "vector" and sum(shape[0] for shape in shapes) != vector_total:
        return False
    for processor, shape in zip(processors, shapes, strict=True):
        processor.shape = shape
    return True


def _find_goals(
    processors: Sequence[Processor], goal_width: int, stated: Sequence[Sensor], exported: Sequence[Sensor], file: Path
) -> list[Processor]:
    """The goals that the profile or the export marks, or else the only sensors whose widths add up to `goal_width`.

    The list is empty if they are not known.
    """
    candidates = [one for one in processors if one.kind != "buffer"]
    if not all(one.width for one in candidates):
        return []
    if any(sensor.goal for sensor in stated):
        goals = _marked_goals(processors, stated, goal_width)
        if not goals:
            raise ObservationMismatchError(
                f"The sensors that are marked as goals do not fit {file}, whose goals give {goal_width} values in all. "
                f"Its sensors give {[one.width for one in processors]}. List them in that order, and correct `goal`."
            )
        return goals
    return _marked_goals(processors, exported, goal_width) or _only_choice(candidates, goal_width)


def _marked_goals(processors: Sequence[Processor], sensors: Sequence[Sensor], goal_width: int) -> list[Processor]:
    """The processors of the goals among `sensors`, if those are in the same order and give `goal_width` values."""
    if [one.known_shape[-1:] for one in processors] != [sensor.shape[-1:] for sensor in sensors]:
        return []
    goals = []
    for processor, sensor in zip(processors, sensors, strict=True):
        if sensor.goal and processor.kind != "buffer":
            goals.append(processor)
    if sum(goal.width for goal in goals) != goal_width:
        return []
    return goals


def _only_choice(candidates: Sequence[Processor], width: int) -> list[Processor]:
    """The processors whose widths add up to `width`, if there is only one way."""
    if len(candidates) > _MAX_GOAL_SEARCH:
        return []
    choices = []
    for count in range(1, len(candidates) + 1):
        for choice in itertools.combinations(candidates, count):
            if sum(one.width for one in choice) == width:
                choices.append(list(choice))
    return choices[0] if len(choices) == 1 else []


def _describe(processors: Sequence[Processor], vector_total: int) -> str:
    parts = []
    for one in processors:
        text = f"{one.kind} {one.as_yaml()}"
        if one.kind == "image" and None in one.shape:
            text += f" (its last feature map has an area of {one.area})" if one.windows else f" ({one.area} values)"
        parts.append(text)
    text = ", ".join(parts)
    if any(one.shape == (None,) for one in processors):
        text += f"; the vectors hold {vector_total} values in all"
    return text


def _question(
    processors: Sequence[Processor], vector_total: int, file: Path, *, goal_width: int = 0
) -> MissingKeyError:
    """Ask for the sizes that are missing and, with `goal_width`, which sensors are goals."""
    unknown = {"vector": "each vector's size", "image": "an image's size", "buffer": "a buffer's capacity"}
    missing = [unknown[one.kind] for one in processors if None in one.shape]
    if goal_width:
        missing.append(f"which sensors are goals ({goal_width} values in all)")
    entries = []
    for one in processors:
        goal = f", goal: {BLANK}" if goal_width and one.kind != "buffer" else ""
        entries.append(f"{{shape: {one.as_yaml()}{goal}}}")
    return MissingKeyError(
        f"{file} is a checkpoint of Unity's trainer, which does not record {' or '.join(dict.fromkeys(missing))}. "
        f"It reads {_describe(processors, vector_total)}. Name the agent's prefab or demo as `behavior`, or list its "
        "sensors.",
        {"observations": f"[{', '.join(entries)}]"},
    )
