"""The real shapes of the outputs, for several numbers of agents. Unity never reads the declared ones."""

import numpy as np

from bridge import contract
from bridge.checks.dynamic.probe import Probe
from bridge.checks.faults import BARRACUDA, CONVERT, SENTIS, SENTIS_2, Fault, Faults
from bridge.errors import InputError

# With one agent, [batch, 1, M] and [1, batch, M] look alike, so the larger batch goes first.
_BATCHES = (3, 1)


def batches(probe: Probe) -> Faults:
    """Also takes from `probe.outputs` whatever is too broken for the later experiments."""
    runs, failures = {}, {}
    for agents in _BATCHES:
        try:
            runs[agents] = probe.run(probe.zeros(agents))
        except InputError as error:
            failures[agents] = error
    for agents, outputs in runs.items():
        for name, array in outputs.items():
            if name in probe.outputs and array.shape != (agents, *probe.outputs[name]):
                yield from _wrong_shape(probe, name, array.shape, agents)
                del probe.outputs[name]
    for agents, failure in failures.items():
        if runs:
            message = (
                f"The model runs with a batch of {next(iter(runs))} but not of {agents}, and Unity sends a row for "
                "each agent that decides, plus one for each that has just finished. A batch size is baked into the "
                f"graph: reshape with -1 instead. {CONVERT} {failure}"
            )
            yield Fault("batch-size", "error", message)
        else:
            message = f"{failure} It was given zeros of the declared shapes, as Unity gives at the start. {CONVERT}"
            yield Fault("run-failed", "error", message)
        probe.outputs.clear()
        return
    try:
        probe.run({name: np.zeros_like(array) for name, array in probe.zeros(1).items()}, noisy=True)
    except InputError as error:
        message = f"ML-Agents loads a model by running it with every input zero, the masks too. {error}"
        yield Fault("run-failed", "error", f"{message} The graph must survive that.", SENTIS_2)


def _wrong_shape(probe: Probe, name: str, shape: tuple[int, ...], agents: int) -> Faults:
    row = probe.outputs[name]
    found = f"For {agents} agent{'s' * (agents > 1)}, `{name}` has the shape {list(shape)}, not {[agents, *row]}"
    if name == contract.RECURRENT_OUT:
        message = f"{found} like `{contract.RECURRENT_IN}`, so memory is lost or goes to the wrong agent, in silence."
        yield Fault("memory-shape", "error", f"{message} {CONVERT}")
        return
    if (*shape, 1) == (agents, *row):
        message = f"{found}. Sentis takes its width as 0, so these actions stay 0. Keep the axis (`keepdims=1`)."
        yield Fault("action-shape", "error", message, SENTIS, name)
        return
    if shape == (agents, 1, *row):
        if row != (1,):
            message = f"{found}, so only the first action reaches the agent. Remove the middle axis."
            yield Fault("action-shape", "error", message, BARRACUDA, name)
        yield Fault("action-shape", "warning", f"{found}, which is untested. Remove the middle axis.", SENTIS, name)
        return
    if name in probe.discrete and shape == (agents, sum(probe.branches)):
        effect = "It seems to hold logits, but format 3 needs the chosen index of each branch, so Unity throws."
    elif shape[:1] != (agents,) or len(shape) != 2:
        effect = "Unity reads one row for each agent, so agents get the wrong actions or none."
    elif name in probe.continuous and shape[1] == 2 * row[0]:
        effect = "It seems to hold means and log standard deviations, not actions, so Unity throws."
    else:
        effect = "Unity throws an index exception." if shape[1] > row[0] else "The remaining actions stay 0."
    yield Fault("action-shape", "error", f"{found}. {effect} {CONVERT}", output=name)
