"""What a model's last observations show of VecNormalize: whether it had one, and whether some statistics are its."""

from dataclasses import dataclass

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, leaves
from bridge.sources.sb3.saved import SavedModel
from bridge.sources.sb3.vec_normalize import VecNormalizeState
from bridge.sources.sb3.zoo import ZooRun

_SAME_MOMENT = 1e-5
# Statistics drift little within a run, so those saved later still come this close, in standard deviations.
_SAME_RUN = 0.5


@dataclass(frozen=True)
class NormalizationEvidence:
    """`normalized` says whether the model was trained with VecNormalize, where that is known."""

    normalized: bool | None
    suspected: bool = False


def weigh_evidence(saved: SavedModel, zoo: ZooRun) -> NormalizationEvidence:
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
        if _contains(space, raw[key]) and not _contains(space, seen[key]):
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


def _contains(space: Box, values: Array) -> bool:
    return bool(((space.low <= values) & (values <= space.high)).all())
