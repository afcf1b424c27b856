"""What a model does when it runs, which no declaration shows and Unity never checks."""

from collections.abc import Sequence

import onnx

from bridge.arrays import Array
from bridge.checks.dynamic import flow, masks, shapes, values
from bridge.checks.dynamic.probe import Probe
from bridge.checks.faults import Fault, Faults, as_findings
from bridge.errors import InputError, UnsupportedError
from bridge.findings import Finding
from bridge.runner import Signature
from bridge.runner.session import Engine
from bridge.runtimes import Runtime

__all__ = ["check_dynamic"]

_NOT_RUN = "The model was not run, so its actions, masks and memory are unchecked"


def check_dynamic(
    model: onnx.ModelProto,
    signature: Signature,
    runtimes: Sequence[Runtime],
    *,
    branches: Sequence[int] | None = None,
    deterministic: bool = False,
    observations: Sequence[Array] | None = None,
    engine: Engine | None = None,
) -> list[Finding]:
    """Run the model on `observations`, or on made-up ones.

    `branches` are the agent's, which format 2 does not record. `engine` runs the model, if one is already open.
    """
    if signature.foreign:
        return []
    if not signature.runnable:
        reason = "it has control flow, or inputs that are too large or not numbers"
        return as_findings([Fault("not-run", "warning", f"{_NOT_RUN}: {reason}.")], runtimes, deterministic)
    graph = flow.Flow(model, signature)
    faults = [*flow.blind_actions(graph), *flow.unused_memory(graph)]
    blind = {fault.output for fault in faults}
    try:
        probe = Probe(model, signature, branches, observations, engine, skip=blind)
    except UnsupportedError as error:
        faults.append(Fault("not-run", "warning", f"{_NOT_RUN}. {error}"))
    except InputError as error:
        faults.append(Fault(error.code, "error", f"{error} Unity cannot be relied on to import it. Export it again."))
    else:
        faults += _run(probe)
    if not any(fault.code == "mask-ignored" for fault in faults):
        faults += flow.multiplied_mask(graph)
    return as_findings(faults, runtimes, deterministic)


def _run(probe: Probe) -> Faults:
    try:
        yield from shapes.batches(probe)
        if probe.outputs:
            yield from values.finite(probe)
            yield from values.independent_rows(probe)
            yield from values.responsive(probe)
            yield from masks.choices(probe)
    except InputError as error:
        message = f"{error} It ran on zeros, so it depends on values that Unity does not promise. {_NOT_RUN} in part."
        yield Fault("run-failed", "error" if probe.real else "warning", message)
