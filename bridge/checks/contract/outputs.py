"""The names and types of a model's action outputs. Their real shapes show only when it runs."""

from collections.abc import Iterator

from bridge import contract
from bridge.checks.contract.names import near_miss, quoted
from bridge.checks.faults import BARRACUDA, CONVERT, SENTIS, SENTIS_1, SENTIS_2, Fault
from bridge.runner import Signature


def check_presence(signature: Signature) -> Iterator[Fault]:
    """Each kind of action that the constants announce needs its sampled and its deterministic output."""
    outputs = signature.outputs
    if signature.single_output:
        return
    if not signature.has_output(contract.ACTION_OUTPUTS):
        misses = "".join(near_miss(signature, name) for name in (contract.CONTINUOUS, contract.DISCRETE))
        message = (
            f"No output is named `{contract.CONTINUOUS}` or `{contract.DISCRETE}`, so Unity throws a "
            f"NullReferenceException when the agent starts.{misses}"
        )
        yield Fault("output-missing", "error", message, advice=CONVERT, inspector=True, throws="start")
        return
    lacking = []
    for size, (sampled, deterministic) in contract.SIZED_OUTPUTS.items():
        count = sum(signature.constants[size].values) if size in signature.constants else None
        if count is not None and count <= 0:
            yield from _zero_size(signature, size, sampled)
        elif sampled in outputs and deterministic not in outputs:
            lacking.append(deterministic)
        elif sampled not in outputs and deterministic in outputs:
            yield from _only_deterministic(signature, sampled, deterministic)
        elif sampled not in outputs and count:
            message = f"`{size}` announces actions, but there is no output `{sampled}`, so they stay 0."
            yield Fault("output-missing", "error", message + near_miss(signature, sampled), advice=CONVERT)
    if lacking:
        message = (
            f"The model lacks {quoted(lacking)}, so its actions stay 0 in deterministic mode."
            f"{near_miss(signature, lacking[0])} Leave that box unticked, or export the model again."
        )
        yield Fault("deterministic-missing", "error", message, output=lacking[0], inspector=True)


def _zero_size(signature: Signature, size: str, sampled: str) -> Iterator[Fault]:
    if sampled in signature.outputs:
        message = f"`{size}` is 0, so Unity never reads `{sampled}` and these actions stay 0. Write their number there."
        has_others = signature.behavior.continuous or signature.behavior.branches
        yield Fault("action-size-zero", "warning" if has_others else "error", message, inspector=True)
    elif size == contract.DISCRETE_SHAPE and not signature.legacy:
        message = f"`{size}` is 0, which the Inspector counts as one branch and warns of. Leave the constant out."
        yield Fault("action-size-zero", "warning", message, inspector=True)


def _only_deterministic(signature: Signature, sampled: str, deterministic: str) -> Iterator[Fault]:
    found = f"There is `{deterministic}` but no `{sampled}`"
    fix = f"Give the action under both names.{near_miss(signature, sampled)}"
    message = f"{found}, so Unity throws at the first decision, or in a release build reads another tensor. {fix}"
    yield Fault("output-missing", "error", message, on=SENTIS_2, output=sampled, advice=CONVERT, throws="decision")
    older = BARRACUDA + SENTIS_1
    if signature.has_output((contract.CONTINUOUS, contract.DISCRETE)):
        message = f"{found}, so these actions stay 0. {fix}"
        yield Fault("output-missing", "error", message, on=older, output=sampled, advice=CONVERT)
    else:
        message = f"{found}, so Unity takes the model for the oldest format and throws a NullReferenceException. {fix}"
        yield Fault("output-missing", "error", message, on=older, advice=CONVERT, inspector=True, throws="start")


def check_types(signature: Signature) -> Iterator[Fault]:
    """Sentis casts discrete actions to integers and the other outputs to floats, and throws on any other type."""
    discrete_outputs = contract.SIZED_OUTPUTS[contract.DISCRETE_SHAPE]
    for name in (*contract.ACTION_OUTPUTS, contract.RECURRENT_OUT):
        dtype = signature.output_dtypes.get(name)
        # The discrete output of format 2 holds log-probabilities.
        needs_floats = signature.legacy or name not in discrete_outputs
        if dtype is not None and (dtype.kind == "f") != needs_floats:
            wanted = "float32" if needs_floats else "int64 indices"
            message = (
                f"`{name}` must hold {wanted}, not {dtype}. The Inspector accepts it, but Unity throws an "
                f"InvalidCastException at the first decision."
            )
            yield Fault("output-dtype", "error", message, on=SENTIS, output=name, advice=CONVERT, throws="decision")


def check_extras(signature: Signature) -> Iterator[Fault]:
    """Further outputs must not confuse ML-Agents or other tools."""
    for wanted in (contract.CONTINUOUS, contract.DISCRETE):
        lookalikes = [name for name in signature.outputs if wanted in name and name not in contract.ACTION_OUTPUTS]
        if lookalikes and wanted not in signature.outputs:
            message = f"ML-Agents matches output names by substring, and takes {quoted(lookalikes)} for `{wanted}`."
            yield Fault("output-lookalike", "warning", f"{message} Rename or remove it.", on=SENTIS_2, inspector=True)
    if signature.unproduced:
        message = (
            f"Nothing in the graph produces the outputs {quoted(signature.unproduced)}. Sentis drops them, but most "
            "other tools refuse the file. Remove them from the list of outputs."
        )
        yield Fault("output-unproduced", "warning", message)
