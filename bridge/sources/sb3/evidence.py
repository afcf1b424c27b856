"""What a model's last observations show of VecNormalize: whether it had one, and whether some statistics are its."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, leaves
from bridge.sources.sb3.saved import SavedModel
from bridge.sources.sb3.vec_normalize import VecNormalizeState
from bridge.sources.sb3.zoo import ZooRun

_SAME_MOMENT = 1e-5
# Statistics drift little within a run, so those saved later still come this close, in standard deviations.
_SAME_RUN = 0.5
# An update of the statistics is undone only as exactly as it was done, in float32.
_SAME_STEP = 1e-2
_DEFAULT_CLIP = 10.0


@dataclass(frozen=True)
class NormalizationEvidence:
    """`normalized` says whether the model was trained with VecNormalize, where that is known."""

    normalized: bool | None
    suspected: bool = False


def find_evidence(saved: SavedModel, zoo: ZooRun) -> NormalizationEvidence:
    """Tell from the model's last observations, or from RL Zoo's settings, whether it had VecNormalize."""
    if zoo.normalized:
        return NormalizationEvidence(normalized=True)
    raw, seen = saved.last_raw_observation, saved.last_observation
    if not saved.is_off_policy:  # It keeps a raw observation only behind VecNormalize.
        if raw:
            return NormalizationEvidence(normalized=True)
        return NormalizationEvidence(normalized=False if seen else None)

    # Off-policy algorithms keep both in any case. Without VecNormalize they are two steps of the same environment.
    suspected = False
    for key, space in leaves(saved.observation_space).items():
        if key not in raw or key not in seen:
            continue
        if raw[key].size != seen[key].size:  # Frames were stacked after normalizing.
            return NormalizationEvidence(normalized=True)
        if raw[key].dtype != seen[key].dtype:
            suspected = True
        if not isinstance(space, Box) or not raw[key].shape[1:] == seen[key].shape[1:] == space.shape:
            continue
        left_its_space = _contains(space, raw[key]) and not _contains(space, seen[key])
        if left_its_space or _looks_rescaled(raw[key], seen[key]):
            suspected = True
    return NormalizationEvidence(normalized=None, suspected=suspected)


def saved_at_same_moment(saved: SavedModel, normalizer: VecNormalizeState) -> bool:
    """Whether the last observation that `normalizer` handed on is the last one that the model saw."""
    return normalizer.distance(normalizer.last_raw, saved.last_observation) < _SAME_MOMENT


def could_be_same_run(saved: SavedModel, normalizer: VecNormalizeState) -> bool:
    """Whether `normalizer` turns the model's last raw observation into roughly what the model saw."""
    if not normalizer.mean:
        return True
    return normalizer.distance(saved.last_raw_observation, saved.last_observation) < _SAME_RUN


def exceeds_clip(saved: SavedModel, normalizer: VecNormalizeState) -> bool:
    """Whether the model saw a value that `normalizer` would have clipped, which shows that it was not in use."""
    seen = saved.last_observation
    return any(np.abs(seen[key]).max() > normalizer.clip * 1.001 for key in normalizer.mean if key in seen)


def contradicts_step(saved: SavedModel, normalizer: VecNormalizeState) -> bool:
    """Whether an off-policy model's last observation shows that CheckpointCallback did not save the two together.

    The callback runs after a step has updated the statistics, and before the model notes that step. An on-policy
    model keeps no raw observation of the same step to compare with.
    """
    if not saved.is_off_policy or not normalizer.mean or saved_at_same_moment(saved, normalizer):
        return False
    raw, seen = saved.last_raw_observation, saved.last_observation
    # With `training` off, there is no update to undo.
    distance = min(normalizer.distance(raw, seen), normalizer.before_last_update().distance(raw, seen))
    return _SAME_STEP < distance < np.inf


def predates_run(saved: SavedModel, model: Path, statistics: Path) -> bool:
    """Whether `statistics` was written before the call of `learn` that saved `model` had begun.

    Copying and unpacking change the times of both files alike, so they count only if the start lies between them.
    """
    start = saved.attribute("start_time")
    if not isinstance(start, int | float):
        return False
    if start > 1e12:  # Nanoseconds, in newer versions.
        start /= 1e9
    with contextlib.suppress(OSError):
        return bool(statistics.stat().st_mtime < start <= model.stat().st_mtime)
    return False


def _looks_rescaled(raw: Array, seen: Array) -> bool:
    """Whether `seen` has the size of standard scores, and `raw` is too far from that to be the step before it."""
    raw_size, seen_size = np.abs(raw).max(), np.abs(seen).max()
    typical_size = np.quantile(np.abs(seen), 0.75)
    # An episode often starts close to zero, however large the last observation of the one before was.
    if seen_size > _DEFAULT_CLIP or typical_size < 0.2:
        return False
    if ((raw == seen) & (raw != 0)).any():  # Normalizing leaves no value as it is.
        return False
    shrunk = raw_size > max(_DEFAULT_CLIP, 4 * seen_size)
    grown = 0 < raw_size < typical_size / 30
    return bool(shrunk or grown)


def _contains(space: Box, values: Array) -> bool:
    return bool(((space.low <= values) & (values <= space.high)).all())
