"""The constants from which ML-Agents learns a model's format, memory and action sizes."""

from collections.abc import Iterator
from dataclasses import replace

from bridge import contract
from bridge.checks.contract.names import near_miss, quoted
from bridge.checks.faults import BARRACUDA, CONVERT, SENTIS, SENTIS_1, SENTIS_2, Fault
from bridge.runner import Signature

_LEGACY_CONSTANTS = (contract.LEGACY_ACTION_SHAPE, contract.LEGACY_IS_CONTINUOUS)
# Barracuda may fold these into a stored value, and never folds any other operator.
_REARRANGING = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Concat")


def not_mlagents(signature: Signature) -> Fault:
    """The one fault of a file that was not made for ML-Agents at all."""
    wanted = (contract.VERSION_NUMBER, contract.MEMORY_SIZE, contract.CONTINUOUS, contract.DISCRETE)
    near_misses = "".join(near_miss(signature, name) for name in wanted)
    message = (
        f"This is plain ONNX, not an ML-Agents model: it takes {quoted(signature.inputs)} and gives "
        f"{quoted(signature.outputs)}. Unity needs inputs from `{contract.observation(0)}` on, the "
        f"constants `{contract.VERSION_NUMBER}` and `{contract.MEMORY_SIZE}`, and `{contract.CONTINUOUS}` or "
        f"`{contract.DISCRETE}`; without them it throws a NullReferenceException.{near_misses}"
    )
    advice = "Convert it: `mlagents-bridge convert {model}`. To check only its operators, add --graph-only."
    return Fault("not-mlagents", "error", message, advice=advice, inspector=True, throws="start")


def check_version(signature: Signature) -> Iterator[Fault]:
    """The model format must be one that ML-Agents runs."""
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


def check_presence(signature: Signature) -> Iterator[Fault]:
    """Each constant that the outputs call for must be there."""
    for name in _needed(signature):
        if name not in signature.constants:
            yield from _missing(signature, name)
    memory_size = signature.number(contract.MEMORY_SIZE)
    if memory_size < 0:
        message = f"`{contract.MEMORY_SIZE}` is {memory_size}, which Unity takes as missing. Write 0 for no memory."
        yield Fault("constant-missing", "warning", message, inspector=memory_size == -1)


def _missing(signature: Signature, name: str) -> Iterator[Fault]:
    found = f"The constant `{name}` is missing.{near_miss(signature, name)}"
    advice = f"Add it as a float32 output. {CONVERT}"
    message = f"{found} Unity throws when the agent starts."
    throwing = Fault("constant-missing", "error", message, advice=advice, inspector=True, throws="start")
    message = f"{found} The game runs, but these actions stay 0."
    no_actions = Fault("constant-missing", "error", message, advice=advice, inspector=True)
    if name == contract.DISCRETE_SHAPE:
        yield no_actions
    elif name == contract.CONTINUOUS_SHAPE:
        yield replace(throwing, on=BARRACUDA + SENTIS_1)
        yield replace(no_actions, on=SENTIS_2)
    elif name == contract.MEMORY_SIZE:
        yield replace(throwing, on=BARRACUDA + SENTIS_1)
        message = f"{found} The Inspector warns, and Unity takes it as 0."
        yield Fault("constant-missing", "warning", message, on=SENTIS_2, advice=advice, inspector=True)
    else:
        yield throwing


def check_storage(signature: Signature) -> Iterator[Fault]:
    """The constants must be stored in the file and listed as outputs, or Unity's importers lose them."""
    unlisted = []
    computed = {}
    for name in _needed(signature):
        constant = signature.constants.get(name)
        if constant and not constant.listed:
            unlisted.append(name)
        if constant and constant.computed_by:
            computed[name] = constant.computed_by
    if unlisted:
        message = (
            f"The graph's outputs do not list {quoted(unlisted)}, so the importer discards what ML-Agents needs and "
            f"the agent cannot act. List each constant as an output."
        )
        # Barracuda reads files from tf2onnx with its older importer, which keeps unused initializers.
        on = SENTIS if signature.tensorflow else BARRACUDA + SENTIS
        yield Fault("constant-not-output", "error", message, on=on, advice=CONVERT, inspector=True, throws="start")
    if computed:
        message = (
            f"The graph computes {quoted(computed)}, but before ML-Agents 3.0.0 only stored values are looked up, and "
            "Unity throws a NullReferenceException for any other. Store each as an initializer."
        )
        uncertain_on = BARRACUDA + SENTIS_1
        if any(operator not in _REARRANGING for operator in computed.values()):
            yield Fault("constant-computed", "error", message, on=BARRACUDA, inspector=True, throws="start")
            uncertain_on = SENTIS_1
        message = f"The graph computes {quoted(computed)}, which works only if the importer folds it. Store the value."
        yield Fault("constant-computed", "warning", message, on=uncertain_on)


def check_types(signature: Signature) -> Iterator[Fault]:
    """Sentis casts each constant to one type, and throws on any other."""
    dtypes = {name: constant.dtype for name, constant in signature.constants.items()}
    if signature.single_output and any(dtypes[name].kind == "f" for name in _LEGACY_CONSTANTS if name in dtypes):
        message = (
            f"The model has only the oldest output, `{contract.LEGACY_ACTION}`. With Sentis, ML-Agents then reads "
            f"`{contract.LEGACY_IS_CONTINUOUS}` as an integer and throws an InvalidCastException. Export it again with "
            "a newer trainer, or stay on ML-Agents 2.x."
        )
        yield Fault("constant-dtype", "error", message, on=SENTIS, inspector=True, throws="start")
    integers = [name for name, dtype in dtypes.items() if dtype.kind != "f" and name not in _LEGACY_CONSTANTS]
    if integers:
        message = (
            f"{quoted(integers)} must be float32, not {dtypes[integers[0]]}. Unity throws an InvalidCastException in "
            f"the Inspector and when the agent starts."
        )
        yield Fault("constant-dtype", "error", message, on=SENTIS, advice=CONVERT, inspector=True, throws="start")


def _needed(signature: Signature) -> list[str]:
    """The constants that ML-Agents looks up in a model with these outputs."""
    needed = [contract.VERSION_NUMBER, contract.MEMORY_SIZE]
    if signature.single_output:
        needed += _LEGACY_CONSTANTS
    for size, outputs in contract.SIZED_OUTPUTS.items():
        if signature.has_output(outputs):
            needed.append(size)
    return needed
