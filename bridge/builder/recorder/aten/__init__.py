"""torch's ATen operators, in terms of lowering's rewrites.

Each function takes the operator's arguments as torch passes them, with a lowering value for each tensor. It gives a
value, or a list of them if the operator has several results. A result that is costly and seldom read may be given as a
function that makes it. The caller gives each result torch's shape and type.
"""

from typing import Any

from bridge.builder.recorder.aten import along_axes, arithmetic, images, layers, recurrent
from bridge.builder.recorder.aten.moves import MOVES, any_computed, moved, only_moves, run_in_torch
from bridge.builder.recorder.torch_internals import AtenOperator, written_arguments
from bridge.lowering.refusals import NoFormError

_REWRITES = arithmetic.REWRITES | layers.REWRITES | images.REWRITES | along_axes.REWRITES | recurrent.REWRITES


def has_rewrite(name: str) -> bool:
    """Whether the operator is lowered as it is, without being taken apart."""
    return name in _REWRITES or name in MOVES


def lower_operator(operator: AtenOperator, name: str, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The results of one recorded operator."""
    if not any_computed([*args, *kwargs.values()]):
        return run_in_torch(operator, args, kwargs)
    if name in MOVES and only_moves(name, args):
        return [moved(operator, name, args, kwargs)]
    if name not in _REWRITES:
        raise NoFormError("takes its indices from the observations, but only constant ones have a portable form")
    # With `out=`, the tape already says where the results go. Each operator has its own names for those arguments.
    outs = [argument for _, argument in written_arguments(operator)]
    settings = {key: value for key, value in kwargs.items() if key not in outs}
    results = _REWRITES[name](*args, **settings)
    return results if isinstance(results, list) else [results]
