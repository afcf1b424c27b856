"""SB3's action distributions, and what it does to an action on its way to the environment."""

from typing import Literal

from torch import Tensor, nn

from bridge.checkpoints.spaces import Box, DiscreteSpace
from bridge.errors import InputError
from bridge.policy import Continuous, Discrete
from bridge.policy.steps import action_mapping
from bridge.sources.sb3.saved import SavedModel

# LOG_STD_MIN and LOG_STD_MAX, to which SAC and its kin clip a log-std that the network gives.
_LOG_STD_RANGE = (-20, 2)


def continuous_head(
    saved: SavedModel, log_std: Tensor | Literal["head"] | None = None, *, tanh: bool = False, rescale: bool
) -> Continuous:
    """The head for a Box. With `rescale`, an action goes from -1..1 to its bounds; otherwise it is clipped to them."""
    space = saved.action_space
    if not isinstance(space, Box) or not (space.low <= space.high).all() or (rescale and not space.bounded):
        raise _wrong_space(saved, "a bounded Box")
    low, high = space.low.ravel(), space.high.ravel()
    if isinstance(log_std, Tensor) and log_std.shape != low.shape:
        raise _wrong_space(saved, f"a Box of {len(log_std)}")
    return Continuous(
        low.size,
        log_std,
        log_std_range=_LOG_STD_RANGE if isinstance(log_std, str) else None,
        squash=nn.Tanh() if tanh else nn.Identity(),
        mapping=action_mapping(low, high, rescale=rescale, clip=not rescale),
        bounds=(low, high),
    )


def greedy_head(saved: SavedModel) -> Discrete:
    """The head for scores that are no logits, such as Q-values."""
    if not isinstance(saved.action_space, DiscreteSpace):
        raise _wrong_space(saved, "a Discrete space")
    return Discrete(saved.action_space.sizes, samples=False)


def _wrong_space(saved: SavedModel, wanted: str) -> InputError:
    message = f"The actor in {saved.label} needs {wanted} of actions, and another is saved. Save the model again."
    return InputError(message, code="damaged-file")
