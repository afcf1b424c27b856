"""Frame stacking for a policy that was trained on stacks, of which only the number of frames is known."""

from bridge.checkpoints.spaces import MAX_SIZE
from bridge.errors import InputError
from bridge.policy.inputs import Input
from bridge.policy.policy import Policy
from bridge.policy.steps import MAX_FRAMES, Stack


def stack_frames(policy: Policy, frames: int) -> Policy:
    """Make a policy that takes single frames, and hands `policy` the last `frames` of them.

    Frames are joined oldest first, on the channel axis of an image and the last axis of anything else, with zeros
    before the episode starts.
    """
    if not 1 <= frames <= MAX_FRAMES or sum(one.size for one in policy.inputs) > MAX_SIZE:
        raise InputError(
            f"The policy stacks {frames:,} frames. The limit is {MAX_FRAMES:,} frames, with {MAX_SIZE:,} values in "
            "all. Check where it came from.",
            code="too-large",
        )
    inputs = [_one_frame(stacked, frames) for stacked in policy.inputs]
    steps = [[Stack(frames, "first" if one.layout == "chw" else "last")] for one in inputs]
    return policy.with_steps(steps, inputs=inputs)


def _one_frame(stacked: Input, frames: int) -> Input:
    """Work out a single frame from a stack that `stack_frames` could have made."""
    axis = 0 if stacked.layout == "chw" else -1
    if stacked.categories or stacked.shape[axis] % frames:
        raise InputError(
            f"source.frame_stack is {frames}, but the observation {stacked} is no stack of {frames} frames. "
            "Correct the number, or leave the key out."
        )
    return stacked.first_part(axis, stacked.shape[axis] // frames)
