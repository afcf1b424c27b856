"""The inputs that a model declares. Unity fills each by its name, always with float32."""

import math
from collections.abc import Iterator

from bridge import contract
from bridge.checks.contract.names import closest, near_miss
from bridge.checks.faults import BARRACUDA, CONVERT, SENTIS, SENTIS_1, SENTIS_2, Fault
from bridge.runner import Signature
from bridge.runner.signature import ModelInput

_INTEGER_INPUTS = (contract.PREVIOUS_ACTION, contract.SEQUENCE_LENGTH, contract.BATCH_SIZE)
_FLOAT_INPUTS = (contract.ACTION_MASKS, contract.RECURRENT_IN, contract.EPSILON)


def check_names(signature: Signature) -> Iterator[Fault]:
    """Unity must know how to fill each input."""
    for name in signature.inputs:
        if name in _INTEGER_INPUTS:
            fix = "Remove the input"
            if name == contract.PREVIOUS_ACTION:
                fix += "; keep the previous action in memory instead"
            message = f"ML-Agents throws an InvalidCastException when it fills the input `{name}`. {fix}."
            yield Fault("input-throws", "error", message, on=SENTIS, throws="decision")
            if name == contract.BATCH_SIZE:
                message = f"The Inspector calls the input `{name}` unexpected, though Unity fills it. Remove it."
                yield Fault("input-unknown", "warning", message, on=BARRACUDA, inspector=True)
        elif name not in signature.sensor_inputs and name not in contract.OTHER_INPUTS:
            message = (
                f"Unity has nothing to put into the input `{name}`, and throws a UnityAgentsException at the first "
                f"decision."
            )
            advice = _renaming_advice(signature, name) or f"Remove it, even if no node reads it. {CONVERT}"
            yield Fault("input-unknown", "error", message, advice=advice, inspector=True, throws="decision")
    if not signature.inputs:
        yield Fault("no-observations", "error", "The model has no input, so the agent acts blind.", advice=CONVERT)


def _renaming_advice(signature: Signature, name: str) -> str:
    if signature.legacy and name.startswith(contract.OBSERVATION_PREFIX):
        return f"That is a format 3 name, but `{contract.VERSION_NUMBER}` is 2: set it to 3."
    if name.startswith((contract.VECTOR_OBSERVATION, contract.VISUAL_OBSERVATION_PREFIX)) and not signature.legacy:
        return f"That is a format 2 name: call the observations `{contract.observation(0)}` and so on."
    sensors = [contract.observation(index) for index in range(min(len(signature.inputs), 100))]
    free = [other for other in (*sensors, *contract.OTHER_INPUTS) if other not in signature.inputs]
    meant = closest(name, free, cutoff=0.7)
    if not meant and not signature.sensor_inputs and "obs" in name.lower():
        meant = sensors[0]
    return f"Did you mean `{meant}`?" if meant else ""


def _float_inputs(signature: Signature) -> dict[str, ModelInput]:
    """The inputs that get one row of floats for each agent."""
    inputs = {}
    for name, value in signature.inputs.items():
        if name in signature.sensor_inputs or name in _FLOAT_INPUTS:
            inputs[name] = value
    return inputs


def check_types(signature: Signature) -> Iterator[Fault]:
    """Unity feeds float32, whatever an input declares."""
    for name, value in _float_inputs(signature).items():
        if value.dtype.kind != "f":
            found = f"The input `{name}` is {value.dtype}, but Unity always feeds float32"
            message = f"{found}: an assertion fails in the Editor, and a release build misreads the numbers."
            yield Fault("input-dtype", "error", f"{message} Declare it as float32.", on=SENTIS_2, throws="decision")
            message = f"{found}, and nothing rounds it. Declare it as float32."
            yield Fault("input-dtype", "warning", message, on=BARRACUDA + SENTIS_1)


def check_axes(signature: Signature) -> Iterator[Fault]:
    """Each input needs a named batch axis, fixed sizes after it, and channels first."""
    for name, value in _float_inputs(signature).items():
        if not 2 <= len(value.dims) <= 4:
            declared = ["?" if size == "" else size for size in value.dims]
            message = (
                f"The input `{name}` is declared as {declared}, but Unity writes one row for each agent: [batch, n], "
                "[batch, entities, features] or [batch, C, H, W]. Export the model with a batch axis."
            )
            yield Fault("input-shape", "error", message, advice=CONVERT)
            continue
        yield from _batch_axis_faults(value.dims[0])
        if not all(isinstance(size, int) for size in value.dims[1:]):
            message = (
                f"The input `{name}` has a dynamic axis after the batch axis, and Unity does not size it to the data: "
                "Sentis takes it as 1. Give every axis but the first a fixed size."
            )
            # Memory's middle axis is 1 anyway.
            harmless = name == contract.RECURRENT_IN and isinstance(value.dims[-1], int)
            yield Fault("dynamic-axis", "warning" if harmless else "error", message)
        if value.layout == "channel_last":
            message = (
                f"The graph takes the image `{name}` as [batch, H, W, C], but Sentis fills it as [batch, C, H, W]. "
                f"Declare it channel first, which suits every runtime."
            )
            yield Fault("image-layout", "error", message, on=SENTIS, advice=CONVERT, inspector=True)


def _batch_axis_faults(batch: int | str) -> Iterator[Fault]:
    fix = "Export it with a named dynamic first axis (`dynamic_axes` in torch.onnx.export)."
    if isinstance(batch, int):
        found = f"The inputs have a batch axis fixed at {batch}, but Unity sends a row for each agent that decides"
        message = f"{found}. An assertion fails as soon as their number differs. {fix}"
        yield Fault("fixed-batch", "error", message, on=SENTIS_2, throws="decision")
        message = f"{found}, and logs a warning when their number differs. {fix}"
        yield Fault("fixed-batch", "warning", message, on=SENTIS_1)
    elif not batch:
        found = "The batch axis of the inputs has no name"
        yield Fault("unnamed-axis", "error", f"{found}, so an assertion fails. {fix}", on=SENTIS_1, throws="start")
        yield Fault("unnamed-axis", "warning", f"{found}, which is untested on Barracuda. {fix}", on=BARRACUDA)


def check_masks(signature: Signature) -> Iterator[Fault]:
    """A model with discrete actions needs a mask input with one value for each action."""
    total = sum(signature.behavior.branches)
    mask = signature.inputs.get(contract.ACTION_MASKS)
    if total and mask is None:
        message = (
            f"There is no input `{contract.ACTION_MASKS}`, so the Inspector warns, and the agent can choose actions "
            f"that WriteDiscreteActionMask has disabled."
        )
        yield Fault("mask-missing", "warning", message, advice=CONVERT, inspector=True)
    elif total and mask and mask.row != (total,):
        message = (
            f"`{contract.ACTION_MASKS}` is {list(mask.dims)}, but Unity writes {total} values for each agent, one for "
            f"each action of each branch, so masks land on the wrong actions. Declare it as [batch, {total}]."
        )
        yield Fault("mask-shape", "error", message)


def check_memory(signature: Signature) -> Iterator[Fault]:
    """The memory input, output and size must agree, or Unity does not carry the memory."""
    name = contract.RECURRENT_IN
    size = signature.memory_size
    state = signature.inputs.get(name)
    declared = f"`{contract.MEMORY_SIZE}` is {size}"
    if not size:
        if state and state.used and all(state.row):
            message = (
                f"The graph reads `{name}`, but {declared}, so Unity never stores the memory: the agent forgets "
                f"everything at each step, and the Inspector says nothing. Set it to {math.prod(state.row)}."
            )
            yield Fault("memory-not-carried", "error", message)
        return
    if contract.RECURRENT_OUT not in signature.outputs:
        message = (
            f"{declared}, but there is no output `{contract.RECURRENT_OUT}`. The Inspector accepts that, and Unity "
            f"throws at the first decision.{near_miss(signature, contract.RECURRENT_OUT)}"
        )
        yield Fault("memory-missing", "error", message, advice=CONVERT, throws="decision")
    if state is None:
        message = f"{declared}, but there is no input `{name}`, so nothing is remembered. Add it, or set the size to 0."
        yield Fault("memory-missing", "warning", message, inspector=True)
    elif signature.legacy:
        return  # `check_version` reports format 2 with memory.
    elif len(state.row) != 2 or state.row[0] != 1:
        message = (
            f"`{name}` is {list(state.dims)}, but Unity carries memory only as [batch, 1, {size}]: most or all of it "
            f"is lost at each step, and the Inspector says nothing."
        )
        yield Fault("memory-shape", "error", message, advice=CONVERT)
    elif state.row[1] != size:
        message = f"{declared}, but `{name}` is {state.row[1]} wide. Unity goes by the tensor; make the two agree."
        yield Fault("memory-size", "warning", message)
