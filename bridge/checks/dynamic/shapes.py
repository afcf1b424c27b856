"""The real shapes of the outputs, for several numbers of agents. Unity never reads the declared ones."""

from collections.abc import Iterator

import numpy as np

from bridge import contract
from bridge.checks.dynamic.trial import TrialModel
from bridge.checks.faults import BARRACUDA, CONVERT, SENTIS, SENTIS_2, Fault
from bridge.errors import InputError

# With one agent, [batch, 1, M] and [1, batch, M] look alike, so the larger batch goes first.
_BATCHES = (3, 1)


def check_batches(trial: TrialModel) -> Iterator[Fault]:
    """Run the model on zeros. Outputs that are too broken for the later experiments leave `trial.outputs`."""
    runs = {}
    failures = {}
    for agents in _BATCHES:
        try:
            runs[agents] = trial.run(trial.zeros(agents))
        except InputError as error:
            failures[agents] = error
    for agents, outputs in runs.items():
        for name, array in outputs.items():
            if name in trial.outputs and array.shape != (agents, *trial.outputs[name]):
                yield from _wrong_shape(trial, name, array.shape, agents)
                del trial.outputs[name]

    if failures:
        trial.outputs.clear()
        yield _run_failure(failures, working_batch=next(iter(runs), None))
    else:
        yield from _check_loading(trial)


def _run_failure(failures: dict[int, InputError], *, working_batch: int | None) -> Fault:
    """The fault of a model that did not run. `failures` holds the error for each number of agents."""
    agents, error = next(iter(failures.items()))
    if working_batch is None:
        message = f"{error} It was given zeros of the declared shapes, as Unity gives at the start."
        return Fault("run-failed", "error", message, advice=CONVERT)
    message = (
        f"The model runs with a batch of {working_batch} but not of {agents}, and Unity sends a row for each agent "
        f"that decides, plus one for each that has just finished. {error} A batch size is baked into the graph: "
        "reshape with -1 instead."
    )
    return Fault("batch-size", "error", message, advice=CONVERT)


def _check_loading(trial: TrialModel) -> Iterator[Fault]:
    all_zero = {name: np.zeros_like(array) for name, array in trial.zeros(1).items()}
    try:
        trial.run(all_zero, noisy=True)
    except InputError as error:
        message = f"ML-Agents loads a model by running it with every input zero, the masks too. {error}"
        yield Fault("run-failed", "error", f"{message} The graph must survive that.", on=SENTIS_2)


def _wrong_shape(trial: TrialModel, name: str, shape: tuple[int, ...], agents: int) -> Iterator[Fault]:
    row = trial.outputs[name]
    batch = "1 agent" if agents == 1 else f"{agents} agents"
    found = f"For {batch}, `{name}` has the shape {list(shape)}, not {[agents, *row]}"
    if name == contract.RECURRENT_OUT:
        message = f"{found} like `{contract.RECURRENT_IN}`, so memory is lost or goes to the wrong agent, in silence."
        yield Fault("memory-shape", "error", message, advice=CONVERT)
    elif (*shape, 1) == (agents, *row):
        message = f"{found}. Sentis takes its width as 0, so these actions stay 0. Keep the axis (`keepdims=1`)."
        yield Fault("action-shape", "error", message, on=SENTIS, output=name)
    elif shape == (agents, 1, *row):
        if row != (1,):
            message = f"{found}, so only the first action reaches the agent. Remove the middle axis."
            yield Fault("action-shape", "error", message, on=BARRACUDA, output=name)
        yield Fault(
            "action-shape", "warning", f"{found}, which is untested. Remove the middle axis.", on=SENTIS, output=name
        )
    else:
        message = f"{found}. {_effect(trial, name, shape, agents)}"
        yield Fault("action-shape", "error", message, output=name, advice=CONVERT)


def _effect(trial: TrialModel, name: str, shape: tuple[int, ...], agents: int) -> str:
    """A sentence on what Unity does with an action output of the wrong shape."""
    width = trial.outputs[name][0]
    if name in trial.discrete and shape == (agents, sum(trial.branches)):
        return "It seems to hold logits, but format 3 needs the chosen index of each branch, so Unity throws."
    if shape[:1] != (agents,) or len(shape) != 2:
        return "Unity reads one row for each agent, so agents get the wrong actions or none."
    if name in trial.continuous and shape[1] == 2 * width:
        return "It seems to hold means and log standard deviations, not actions, so Unity throws."
    if shape[1] > width:
        return "Unity throws an index exception."
    return "The remaining actions stay 0."
