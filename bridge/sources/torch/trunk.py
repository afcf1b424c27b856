"""A `source.submodule` that is only a head: it converts, and then reads sensors where it expects a trunk's features."""

import dataclasses
from typing import Any

from torch import nn
from torch.nn.parameter import is_lazy

from bridge.findings import Finding
from bridge.messages import listing
from bridge.policy import Policy
from bridge.sources.torch.parts import module_at, modules_beside


def warn_of_missing_trunk(policy: Policy, root: Any, path: str | None) -> Policy:
    """`policy`, with a warning if a part of `root` that was left out gives as many values as an observation has."""
    if not path:
        return policy
    module = module_at(root, path, "")
    # A critic gives one value, and a target network as many as the exported part.
    widths = {one.size for one in policy.inputs} - {1, _output_width(module)}
    own = set(map(id, module.parameters()))
    trunks = [
        name
        for name, part in modules_beside(root, path).items()
        if _output_width(part) in widths and not own.issuperset(map(id, part.parameters()))
    ]
    if not trunks:
        return policy
    message = (
        f"source.submodule is {path}, which takes as many values as {listing(trunks)} gives. If training fed it from "
        "there, the model lacks those layers and acts wrongly. Export a part, or with source.method a method, that "
        "starts at the observation."
    )
    return dataclasses.replace(policy, findings=(*policy.findings, Finding("trunk-left-out", "warning", message)))


def _output_width(module: nn.Module) -> int | None:
    """How many values its last linear or recurrent layer gives."""
    width = None
    for name, weight in module.named_parameters():
        if not is_lazy(weight) and weight.ndim == 2:
            width = weight.shape[1] if "weight_hh" in name else weight.shape[0]
    return width
