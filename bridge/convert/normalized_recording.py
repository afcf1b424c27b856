"""Noticing a recording that was taken at the policy's side of the wrappers, where it proves nothing about them."""

import dataclasses

import numpy as np
import torch

from bridge.arrays import Array
from bridge.builder import ContractModule
from bridge.checks.parity import ReferenceEpisode
from bridge.findings import Finding
from bridge.policy import Input
from bridge.policy.steps import Normalize, Step

_MIN_STEPS = 16
_ADVICE = "It may have been taken at the policy's side of the wrappers. bridge.record takes one at the game's side."


def note_if_normalized(findings: list[Finding], module: ContractModule, recording: ReferenceEpisode) -> list[Finding]:
    """`findings`, from comparing with the recording, with a hint or a warning if its observations look normalized."""
    with torch.no_grad():
        inputs = module.observations([torch.tensor(values) for values in recording.observations])
    for one, steps, values in zip(module.policy.inputs, module.policy.steps, inputs, strict=True):
        if one.categories or not _looks_normalized(values.numpy().reshape(len(values), -1)):
            continue
        if findings:
            hint = f" The recording's observations look normalized already. {_ADVICE}"
            return [dataclasses.replace(finding, message=finding.message + hint) for finding in findings]
        if _is_unexpected(one, steps, values.numpy()):
            message = (
                f"The recording's observations of {one} look normalized, so matching it does not show that the model "
                f"is right for the game's own. {_ADVICE} If the game sends such values, ignore this."
            )
            return [Finding("recording-side-doubted", "warning", message)]
    return findings


def _looks_normalized(values: Array) -> bool:
    """Whether all of the [steps, n] values have about the size of a standard normal, and most take both signs."""
    if len(values) < _MIN_STEPS or values.shape[1] < 2:
        return False
    sizes = np.sqrt(np.mean(values.astype(np.float64) ** 2, 0))
    both_signs = (values.min(0) < 0) & (values.max(0) > 0)
    near_one = (sizes > 0.3) & (sizes < 2)
    return bool(near_one.mean() > 0.8 and 0.6 < np.median(sizes) < 1.4 and both_signs.mean() > 0.5)


def _is_unexpected(one: Input, steps: tuple[Step, ...], values: Array) -> bool:
    """Whether the game is unlikely to send such `values` itself.

    A model that normalizes and still matches was given raw values. So was one whose space allows only such.
    """
    if any(isinstance(step, Normalize) for step in steps):
        return False
    if one.bounds is None:
        return True
    low, high = one.bounds
    if not (np.isfinite(low).any() or np.isfinite(high).any()):
        return True
    return bool((values < low).any() or (values > high).any())
