"""The constants from which ML-Agents learns a model's format, memory and action sizes."""

from bridge import contract
from bridge.checks.contract.names import near_miss, quoted
from bridge.checks.faults import BARRACUDA, CONVERT, SENTIS, SENTIS_1, SENTIS_2, Fault, Faults
from bridge.runner import Signature

_LEGACY = (contract.LEGACY_ACTION_SHAPE, contract.LEGACY_IS_CONTINUOUS)
_REARRANGING = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Concat")


def foreign(signature: Signature) -> Fault:
    wanted = (contract.VERSION_NUMBER, contract.MEMORY_SIZE, contract.CONTINUOUS, contract.DISCRETE)
    message = (
        f"This is plain ONNX, not an ML-Agents model: it takes {quoted(signature.inputs) or 'nothing'} and gives "
        f"{quoted(signature.outputs) or 'nothing'}. Unity needs inputs from `{contract.observation(0)}` on, the "
        f"constants `{wanted[0]}` and `{wanted[1]}`, and `{wanted[2]}` or `{wanted[3]}`; without them it throws a "
        f"NullReferenceException.{''.join(near_miss(signature, name) for name in wanted)} Convert it: "
        "`mlagents-bridge convert MODEL.onnx`. To check only its operators, add --graph-only."
    )
    return Fault("not-mlagents", "error", message, inspector=True, throws="start")


def version(signature: Signature) -> Faults:
    if contract.VERSION_NUMBER not in signature.constants:
        return
    number = signature.number(contract.VERSION_NUMBER)
    if number not in (contract.LEGACY_FORMAT, contract.FORMAT):
        message = (
            f"`{contract.VERSION_NUMBER}` is {number}, so Unity throws a UnityAgentsException when the agent starts. "
            f"It is the model format, not a package version, and must be {contract.FORMAT} (2 in older files)."
        )
        yield Fault("format-version", "error", message, inspector=True, throws="start")
    elif signature.legacy and signature.memory_size:
        message = (
            "This is a format 2 model with memory, from ML-Agents 1.x. Later packages throw a UnityAgentsException "
            "when the agent starts. Export it again with a newer trainer, or stay on com.unity.ml-agents 1.x."
        )
        yield Fault("format-version", "error", message, inspector=True, throws="start")
    elif signature.legacy and signature.behavior.branches:
        message = (
            "This is a format 2 model: its discrete output holds log-probabilities, which are negative, and Unity "
            "samples an action from them. `bridge.Runner(model, branches=[...])` does the same from Python."
        )
        yield Fault("log-probabilities", "note", message)


def presence(signature: Signature) -> Faults:
    for name in _needed(signature):
        if name in signature.constants:
            continue
        found = f"The constant `{name}` is missing.{near_miss(signature, name)}"
        fix = f"Add it as a float32 output. {CONVERT}"
        throws = f"{found} Unity throws when the agent starts. {fix}"
        idle = f"{found} The game runs, but these actions stay 0. {fix}"
        if name == contract.DISCRETE_SHAPE:
            yield Fault("constant-missing", "error", idle, inspector=True)
        elif name == contract.CONTINUOUS_SHAPE:
            yield Fault("constant-missing", "error", throws, BARRACUDA + SENTIS_1, inspector=True, throws="start")
            yield Fault("constant-missing", "error", idle, SENTIS_2, inspector=True)
        elif name == contract.MEMORY_SIZE:
            yield Fault("constant-missing", "error", throws, BARRACUDA + SENTIS_1, inspector=True, throws="start")
            message = f"{found} The Inspector warns, and Unity takes it as 0. {fix}"
            yield Fault("constant-missing", "warning", message, SENTIS_2, inspector=True)
        else:
            yield Fault("constant-missing", "error", throws, inspector=True, throws="start")
    if signature.number(contract.MEMORY_SIZE) < 0:
        number = signature.number(contract.MEMORY_SIZE)
        message = f"`{contract.MEMORY_SIZE}` is {number}, which Unity takes as missing. Write 0 for no memory."
        yield Fault("constant-missing", "warning", message, inspector=number == -1)


def storage(signature: Signature) -> Faults:
    found = {name: signature.constants[name] for name in _needed(signature) if name in signature.constants}
    if unlisted := [name for name, constant in found.items() if not constant.listed]:
        message = (
            f"The graph's outputs do not list {quoted(unlisted)}, so the importer discards what ML-Agents needs and "
            f"the agent cannot act. List each constant as an output. {CONVERT}"
        )
        # Barracuda reads files from tf2onnx with its older importer, which keeps unused initializers.
        on = SENTIS if signature.tensorflow else BARRACUDA + SENTIS
        yield Fault("constant-not-output", "error", message, on, inspector=True, throws="start")
    if computed := {name: constant.computed_by for name, constant in found.items() if constant.computed_by}:
        message = (
            f"The graph computes {quoted(computed)}, but before ML-Agents 3.0.0 only stored values are looked up, and "
            "Unity throws a NullReferenceException for any other. Store each as an initializer."
        )
        certain = any(operator not in _REARRANGING for operator in computed.values())
        if certain:
            yield Fault("constant-computed", "error", message, BARRACUDA, inspector=True, throws="start")
        message = f"The graph computes {quoted(computed)}, which works only if the importer folds it. Store the value."
        yield Fault("constant-computed", "warning", message, SENTIS_1 if certain else BARRACUDA + SENTIS_1)


def types(signature: Signature) -> Faults:
    kinds = {name: constant.dtype for name, constant in signature.constants.items()}
    if signature.single_output and any(kinds[name].kind == "f" for name in _LEGACY if name in kinds):
        message = (
            f"The model has only the oldest output, `{contract.LEGACY_ACTION}`. With Sentis, ML-Agents then reads "
            f"`{contract.LEGACY_IS_CONTINUOUS}` as an integer and throws an InvalidCastException. Export it again with "
            "a newer trainer, or stay on ML-Agents 2.x."
        )
        yield Fault("constant-dtype", "error", message, SENTIS, inspector=True, throws="start")
    if integers := [name for name, dtype in kinds.items() if dtype.kind != "f" and name not in _LEGACY]:
        message = (
            f"{quoted(integers)} must be float32, not {kinds[integers[0]]}. Unity throws an InvalidCastException in "
            f"the Inspector and when the agent starts. {CONVERT}"
        )
        yield Fault("constant-dtype", "error", message, SENTIS, inspector=True, throws="start")


def _needed(signature: Signature) -> list[str]:
    needed = [contract.VERSION_NUMBER, contract.MEMORY_SIZE, *_LEGACY * signature.single_output]
    for size, outputs in contract.SIZED_OUTPUTS.items():
        needed += [size] * any(name in signature.outputs for name in outputs)
    return needed
