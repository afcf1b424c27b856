"""Running the user's own code and modules, in the same way for every source.

Code runs only where a profile names it, or where the user hands over a live object.
"""

from bridge.sources.user_code.arguments import gym_space, revive, revive_arguments
from bridge.sources.user_code.failures import call_user_code, running_user_code
from bridge.sources.user_code.importing import imported
from bridge.sources.user_code.modules import (
    inference_copy,
    prepare_for_inference,
    strip_compile_prefix,
    undisturbed,
    unwrap,
)
from bridge.sources.user_code.purity import check_policy
from bridge.sources.user_code.weights import check_finite, fill

__all__ = [
    "call_user_code",
    "check_finite",
    "check_policy",
    "fill",
    "gym_space",
    "imported",
    "inference_copy",
    "prepare_for_inference",
    "revive",
    "revive_arguments",
    "running_user_code",
    "strip_compile_prefix",
    "undisturbed",
    "unwrap",
]
