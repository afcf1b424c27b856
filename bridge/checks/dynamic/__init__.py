"""What a model does when it runs, which no declaration shows and Unity never checks."""

from collections.abc import Iterator, Sequence

import onnx

from bridge.arrays import Array
from bridge.checks.dynamic import masks, shapes, values, wiring
from bridge.checks.dynamic.trial import TrialModel
from bridge.checks.faults import Fault
from bridge.errors import InputError, UnsupportedError
from bridge.onnx_graph import GraphIndex
from bridge.runner import Signature
from bridge.runner.session import Engine

__all__ = ["dynamic_faults"]

_NOT_RUN = "The model was not run, so its actions, masks and memory are unchecked"


def dynamic_faults(
    model: onnx.ModelProto,
    graph: GraphIndex,
    signature: Signature,
    *,
    branches: Sequence[int] | None = None,
    observations: Sequence[Array] | None = None,
    engine: Engine | None = None,
) -> list[Fault]:
    """Run the model on `observations`, or on made-up ones, and say what is wrong with its outputs.

    `branches` are the agent's, which format 2 does not record. `engine` runs the model, if one is already open.
    """
    if signature.foreign:
        return []
    if not signature.runnable:
        message = f"{_NOT_RUN}: it has control flow, or inputs that are too large or not numbers."
        return [Fault("not-run", "warning", message, unchecked=True)]

    reach = wiring.InputReach(graph, signature)
    faults = [*wiring.check_actions(reach), *wiring.check_memory(reach)]
    constant_outputs = {fault.output for fault in faults}
    faults += wiring.check_squashing(graph, signature)
    try:
        trial = TrialModel(
            model, signature, branches=branches, observations=observations, engine=engine, skip=constant_outputs
        )
    except UnsupportedError as error:
        faults.append(Fault("not-run", "warning", f"{_NOT_RUN}. {error}", unchecked=True))
    except InputError as error:
        faults.append(Fault(error.code, "error", f"{error} Unity cannot be relied on to import it. Export it again."))
    else:
        faults += _run_experiments(trial)
    # A mask that was seen to fail needs no warning that it might.
    if not any(fault.code == "mask-ignored" for fault in faults):
        faults += wiring.check_mask_product(reach)
    return faults


def _run_experiments(trial: TrialModel) -> Iterator[Fault]:
    try:
        yield from shapes.check_batches(trial)
        if trial.outputs:
            yield from values.check_finite(trial)
            yield from values.check_independence(trial)
            yield from values.check_response(trial)
            yield from masks.check_discrete_actions(trial)
    except InputError as error:
        message = f"{error} It ran on zeros, so it depends on values that Unity does not promise. {_NOT_RUN} in part."
        yield Fault("run-failed", "error" if trial.recorded else "warning", message, unchecked=True)
