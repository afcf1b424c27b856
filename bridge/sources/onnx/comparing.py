"""Try the original file before it is used as the reference, and see whether it treats masks as the builder will."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError
from bridge.findings import Finding
from bridge.policy import Discrete, Policy
from bridge.sources.onnx.ports import Port
from bridge.sources.onnx.reference import Original

_TRIALS = 32


def compare(policy: Policy, ports: Sequence[Port], open_original: Callable[[], Original]) -> Policy:
    """`policy` with the original as its reference, or with a warning where onnxruntime cannot run that."""
    random = np.random.default_rng(0)
    branches = [size for head in policy.heads if isinstance(head, Discrete) for size in head.branches]
    masked = _has_action_masks(ports, sum(branches))
    observations = [
        random.uniform(low, high, (_TRIALS, *one.shape)).astype(np.float32)
        for one in policy.inputs
        for low, high in [one.pixel_range or (-30, 30)]
    ]
    try:
        original = open_original()
        original([values[:4] for values in observations])
    except InputError as error:
        message = f"The result was not compared with the original, which onnxruntime could not run. {error}"
        return replace(policy, findings=(*policy.findings, Finding("not-compared", "warning", message)))
    findings = list(policy.findings)
    if masked and all(finding.code != "mask-fallback" for finding in findings):
        gentle = [x if one.pixel_range else x / 30 for x, one in zip(observations, policy.inputs, strict=True)]
        findings += _mask_findings(policy, original, gentle, branches)
    return replace(policy, reference=original, findings=tuple(findings))


def _has_action_masks(ports: Sequence[Port], actions: int) -> bool:
    """A mask of one value marks a running episode. One of any other size may hide entities, and only Unity knows it."""
    masks = [port for port in ports if port.is_mask and port.shape[0] > 1]
    if masks and sum(port.shape[0] for port in masks) != actions:
        raise MissingKeyError(
            f"The input {masks[0].name} has {masks[0].shape[0]} values, so it is not a mask over the {actions} "
            "discrete actions. If it is one, give actions.branches.",
            {"source.input_roles": f"{{'{masks[0].name}': observation}}  # or a number to hold it at"},
        )
    return bool(masks)


def _mask_findings(
    policy: Policy, original: Original, observations: Sequence[Array], branches: Sequence[int]
) -> list[Finding]:
    random = np.random.default_rng(0)
    starts = [None if x is None else x.expand(_TRIALS, -1) for x in (policy.initial_state, policy.initial_action)]
    with torch.no_grad():
        parameters = policy.network([torch.from_numpy(values) for values in observations], *starts)[0].numpy()
    discrete = np.concatenate([np.full(head.width, isinstance(head, Discrete)) for head in policy.heads])
    scores = np.split(parameters[:, discrete], np.cumsum(branches)[:-1], 1)
    draws = [random.random(part.shape) for part in scores]
    masks = [(draw > 0.5) | (draw == draw.max(1, keepdims=True)) for draw in draws]
    best = np.stack([np.where(mask, part, -np.inf).argmax(1) for mask, part in zip(masks, scores, strict=True)], 1)
    for row, mask in enumerate(np.concatenate(masks, 1)):
        if np.any(original([values[row : row + 1] for values in observations], mask)[1] != best[row]):
            message = (
                "With some actions masked, the original does not always take the allowed action that scores best "
                "without a mask, and the converted model does. If the network reads the mask as an observation, send "
                "it as a sensor and say so under source.input_roles, or convert the checkpoint."
            )
            return [Finding("mask-differs", "warning", message)]
    return []
