"""The ML-Agents tensor contract: the one place that spells its names. docs/reference/contract.md has the table."""

from bridge.behavior import Behavior

FORMAT = 3
LEGACY_FORMAT = 2

OBSERVATION_PREFIX = "obs_"
ACTION_MASKS = "action_masks"
RECURRENT_IN = "recurrent_in"
EPSILON = "epsilon"

VERSION_NUMBER = "version_number"
MEMORY_SIZE = "memory_size"
CONTINUOUS_SHAPE = "continuous_action_output_shape"
DISCRETE_SHAPE = "discrete_action_output_shape"

CONTINUOUS = "continuous_actions"
DETERMINISTIC_CONTINUOUS = "deterministic_continuous_actions"
DISCRETE = "discrete_actions"
DETERMINISTIC_DISCRETE = "deterministic_discrete_actions"
RECURRENT_OUT = "recurrent_out"

# Unity knows these inputs, but they throw on Sentis, so we never write them.
PREVIOUS_ACTION = "prev_action"
SEQUENCE_LENGTH = "sequence_length"
BATCH_SIZE = "batch_size"

# Format 2. Files from the TensorFlow trainer end their input and output names with the suffix.
VECTOR_OBSERVATION = "vector_observation"
VISUAL_OBSERVATION_PREFIX = "visual_observation_"
LEGACY_ACTION = "action"
LEGACY_ACTION_SHAPE = "action_output_shape"
LEGACY_IS_CONTINUOUS = "is_continuous_control"
TENSORFLOW_SUFFIX = ":0"

# The inputs that Unity fills without a sensor.
OTHER_INPUTS = (ACTION_MASKS, RECURRENT_IN, EPSILON, PREVIOUS_ACTION, SEQUENCE_LENGTH, BATCH_SIZE)
ACTION_OUTPUTS = (CONTINUOUS, DETERMINISTIC_CONTINUOUS, DISCRETE, DETERMINISTIC_DISCRETE)
# Each size constant, with the sampled and the deterministic output that it describes.
SIZED_OUTPUTS = {
    CONTINUOUS_SHAPE: (CONTINUOUS, DETERMINISTIC_CONTINUOUS),
    DISCRETE_SHAPE: (DISCRETE, DETERMINISTIC_DISCRETE),
}
CONSTANTS = (VERSION_NUMBER, MEMORY_SIZE, CONTINUOUS_SHAPE, DISCRETE_SHAPE, LEGACY_ACTION_SHAPE, LEGACY_IS_CONTINUOUS)

Shapes = dict[str, tuple[int, ...]]


def observation(index: int) -> str:
    """The name of the input that the sensor at `index` fills."""
    return f"{OBSERVATION_PREFIX}{index}"


def input_shapes(behavior: Behavior, memory: int, noise: int) -> Shapes:
    """The inputs of a format 3 model, each with its shape for one agent."""
    shapes = {observation(index): sensor.shape for index, sensor in enumerate(behavior.sensors)}
    if sum(behavior.branches):
        shapes[ACTION_MASKS] = (sum(behavior.branches),)
    if memory:
        shapes[RECURRENT_IN] = (1, memory)
    if noise:
        shapes[EPSILON] = (noise,)
    return shapes


def output_shapes(behavior: Behavior, memory: int) -> Shapes:
    """The computed outputs of a format 3 model, each with its shape for one agent."""
    shapes: Shapes = {}
    if behavior.continuous:
        shapes[CONTINUOUS] = shapes[DETERMINISTIC_CONTINUOUS] = (behavior.continuous,)
    if behavior.branches:
        shapes[DISCRETE] = shapes[DETERMINISTIC_DISCRETE] = (len(behavior.branches),)
    if memory:
        shapes[RECURRENT_OUT] = (1, memory)
    return shapes


def constants(behavior: Behavior, memory: int) -> dict[str, list[int] | list[list[int]]]:
    """The constant outputs of a format 3 model. Sentis throws unless they are written as float32."""
    values: dict[str, list[int] | list[list[int]]] = {VERSION_NUMBER: [FORMAT], MEMORY_SIZE: [memory]}
    if behavior.continuous:
        values[CONTINUOUS_SHAPE] = [behavior.continuous]
    if behavior.branches:
        values[DISCRETE_SHAPE] = [list(behavior.branches)]
    return values


def unity_name(name: str) -> str:
    """Unity's importers drop the suffix of TensorFlow's names."""
    return name.removesuffix(TENSORFLOW_SUFFIX)
