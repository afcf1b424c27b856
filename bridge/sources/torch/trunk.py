"""A guess at whether `source.submodule` is a head without its trunk, for an agent that cannot be called as a whole."""

from collections.abc import Sequence
from typing import Any

from torch import nn
from torch.nn.parameter import is_lazy

from bridge.findings import Finding
from bridge.messages import listing
from bridge.policy import Input
from bridge.sources.torch.parts import module_at, modules_beside


def guess_missing_trunk(inputs: Sequence[Input], agent: Any, path: str | None) -> list[Finding]:
    """Warn if parts that were left out give, alone or joined, as many values as one of the `inputs` has."""
    if not path:
        return []
    module = module_at(agent, path, "")
    own = set(map(id, module.parameters()))
    widths = {}
    for name, part in modules_beside(agent, path).items():
        width = _output_width(part)
        # A critic gives one value, and a target network as many as the exported part.
        if width and width not in (1, _output_width(module)) and not own.issuperset(map(id, part.parameters())):
            widths[name] = width
    sizes = {one.size for one in inputs}
    trunks = [name for name, width in widths.items() if width in sizes]
    if not trunks and sum(widths.values()) in sizes:
        trunks = list(widths)
    if not trunks:
        return []
    message = (
        f"The whole agent could not be called, so this is a guess: {path} takes as many values as come from "
        f"{listing(trunks)}. If training fed it from there, the model lacks those layers and acts wrongly. Export a "
        "part, or with source.method a method, that starts at the observation."
    )
    return [Finding("trunk-left-out", "warning", message)]


def _output_width(module: nn.Module) -> int | None:
    """How many values its last linear or recurrent layer gives."""
    width = None
    for name, weight in module.named_parameters():
        if not is_lazy(weight) and weight.ndim == 2:
            width = weight.shape[1] if "weight_hh" in name else weight.shape[0]
    return width
