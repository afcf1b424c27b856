"""The sensors and actions that ML-Agents' own components declare, and the order that Unity puts sensors in."""

import unicodedata
from collections.abc import Callable
from dataclasses import replace

from bridge.behavior import Sensor
from bridge.unity.assets.documents import Fields

_BRAIN = "m_BrainParameters"
_CONTINUOUS = f"{_BRAIN}.m_ActionSpec.m_NumContinuousActions"
_BRANCHES = f"{_BRAIN}.m_ActionSpec.BranchSizes"


def own_sensors(parameters: Fields) -> list[Sensor]:
    """The vector sensor that CollectObservations writes to, if the agent has one."""
    size = parameters.number(f"{_BRAIN}.VectorObservationSize", 1)
    stacks = parameters.number(f"{_BRAIN}.NumStackedVectorObservations", 1)
    return [_stacked((size,), f"VectorSensor_size{size}", stacks)] if size else []


def own_actions(parameters: Fields) -> tuple[int, tuple[int, ...]]:
    """The number of continuous actions, and the branch sizes."""
    saved = Fields(parameters.document, parameters.layers[:1])
    upgraded = saved.number(f"{_BRAIN}.hasUpgradedBrainParametersWithActionSpec")
    if upgraded or saved.number(_CONTINUOUS) or saved.numbers(_BRANCHES):
        return parameters.number(_CONTINUOUS), tuple(parameters.numbers(_BRANCHES))
    # Unity converts the old fields as it loads a prefab, so overrides of the new ones apply to the result.
    changes = Fields(parameters.document, parameters.layers[1:])
    sizes = parameters.numbers(f"{_BRAIN}.VectorActionSize", [1])
    continuous, branches = 0, sizes
    if parameters.number(f"{_BRAIN}.VectorActionSpaceType"):
        continuous, branches = sum(sizes[:1]), []
    return changes.number(_CONTINUOUS, continuous), tuple(changes.numbers(_BRANCHES, branches))


def render_texture(fields: Fields, texture: Fields) -> Sensor:
    """The sensor of a RenderTextureSensorComponent, which has the size of its `texture`."""
    return _image(fields, texture, "RenderTextureSensor", 256)


def _camera(fields: Fields) -> Sensor:
    return _with_goal(_image(fields, fields, "CameraSensor", 84), fields)


def _with_goal(sensor: Sensor, fields: Fields) -> Sensor:
    """Only vector and camera sensors have an Observation Type."""
    return replace(sensor, goal=bool(fields.number("m_ObservationType")))


def _rays(fields: Fields) -> Sensor:
    rays = 2 * fields.number("m_RaysPerDirection", 3) + 1
    return _component(fields, (rays * (fields.number("m_DetectableTags.Array.size") + 2),), "RayPerceptionSensor")


def _vector(fields: Fields) -> Sensor:
    size = fields.number("m_ObservationSize")
    name = fields.text("m_SensorName", "VectorSensor")
    if not name:  # This sensor alone makes up a name when it has none.
        name = f"VectorSensor_size{size}"
        if fields.number("m_ObservationType"):
            name += "_GoalSignal"
    return _with_goal(_stacked((size,), name, fields.number("m_ObservationStacks", 1)), fields)


def _buffer(fields: Fields) -> Sensor:
    shape = (fields.number("m_MaxNumObservables"), fields.number("m_ObservableSize"))
    return Sensor(shape, fields.text("m_SensorName", "BufferSensor"))


def _grid(fields: Fields) -> Sensor:
    tags = fields.number("m_DetectableTags.Array.size")
    shape = (tags, fields.number("m_GridSize.x", 16), fields.number("m_GridSize.z", 16))
    sensor = _component(fields, shape, "GridSensor", "-OneHot")
    return replace(sensor, compressed=bool(fields.number("m_CompressionType", 1)))


# For each class whose own fields give its shape: the reader, and a late field that a whole document always has.
SENSORS: dict[str, tuple[Callable[[Fields], Sensor], str]] = {
    "RayPerceptionSensorComponent3D": (_rays, "m_ObservationStacks"),
    "RayPerceptionSensorComponent2D": (_rays, "m_ObservationStacks"),
    "CameraSensorComponent": (_camera, "m_Compression"),
    "VectorSensorComponent": (_vector, "m_ObservationSize"),
    "BufferSensorComponent": (_buffer, "m_MaxNumObservables"),
    "GridSensorComponent": (_grid, "m_ObservationStacks"),
}


def name_order(name: str) -> tuple[object, ...]:
    """A sort key for .NET's invariant culture, by which Unity orders sensors.

    Punctuation comes before digits, and digits before letters. Accents, then case (lower first), then hyphens and
    apostrophes only break ties.
    """
    letters = [unicodedata.normalize("NFD", letter) for letter in name if letter not in "-'"]
    ranks = [_rank(letter[0].lower()) for letter in letters]
    accents = [letter[1:] for letter in letters]
    cases = [letter.isupper() for letter in letters]
    skipped = [(index, letter) for index, letter in enumerate(name) if letter in "-'"]
    return ranks, accents, cases, skipped


def _rank(character: str) -> tuple[int, str]:
    if character.isalpha():
        return 3, character
    if character.isdigit():
        return 2, character
    if character in "+<=>":
        return 1, character
    return 0, character


def _image(fields: Fields, size: Fields, name: str, side: int) -> Sensor:
    channels = 1 if fields.number("m_Grayscale") else 3
    shape = (channels, size.number("m_Height", side), size.number("m_Width", side))
    return _component(fields, shape, name)


def _component(fields: Fields, shape: tuple[int, ...], name: str, suffix: str = "") -> Sensor:
    return _stacked(shape, fields.text("m_SensorName", name) + suffix, fields.number("m_ObservationStacks", 1))


def _stacked(shape: tuple[int, ...], name: str, stacks: int) -> Sensor:
    if stacks <= 1:
        return Sensor(shape, name)
    return Sensor((shape[0] * stacks, *shape[1:]), f"StackingSensor_size{stacks}_{name}")
