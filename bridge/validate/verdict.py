"""The verdict on one behavior's recorded decisions: whether the game acted as the model does."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.findings import Finding, Severity
from bridge.profile.validation import Validation
from bridge.runner import Actions
from bridge.validate.diagnosis import MAX_ROUNDING, CauseFinder, RecordingConditions
from bridge.validate.recording import RecordedEpisode
from bridge.validate.replay import ReplayedDecision, Replayer
from bridge.validate.result import DifferenceCause, ReplayResult
from bridge.validate.scores import MEMORY_FIX, BehaviorLog

_MAX_ACTIONS_SHOWN = 12
_TICK_THE_BOX = (
    "tick Deterministic Inference in Behavior Parameters (on ML-Agents 2.0, which has no such box, convert with "
    "`deterministic: true`)"
)
_EXPLANATIONS: dict[DifferenceCause, str] = {
    "memory": f"memory kept across episodes. {MEMORY_FIX}",
    "sampling": f"that sampling is switched on: the actions are like the model's samples. To stop it, {_TICK_THE_BOX}.",
    "sampling-or-model": (
        "that sampling is switched on, or else that another model played: the recording cannot tell the two apart. "
        f"Record more decisions, or {_TICK_THE_BOX}."
    ),
    "no-model": (
        "that no model drove the agent: every recorded action is zero. Set Model in Behavior Parameters, and look for "
        "errors in Unity's console."
    ),
    "rounding": (
        "rounding, as on a GPU or where a PNG sensor holds values that are not whole 255ths: no action is off by more "
        f"than {MAX_ROUNDING:g}. It may also be a nearby checkpoint. Set Inference Device to Burst or raise the "
        "tolerance."
    ),
    "another-model": (
        "that another model played, or a person or a trainer did. Check Model and Behavior Type in Behavior "
        "Parameters. If they are right, `mlagents-bridge check` says whether Unity's engine computes it wrongly."
    ),
}


@dataclass(frozen=True)
class ReplayVerdict:
    """The figures of one behavior's replay, and what there is to say about them."""

    result: ReplayResult
    findings: list[Finding]

    @property
    def passed(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)


def replay_recording(
    log: BehaviorLog, episodes: Sequence[RecordedEpisode], settings: Validation, conditions: RecordingConditions
) -> ReplayVerdict:
    """Replay `episodes` through the log's model. One that proves to have begun before the recording is marked so."""
    replayer = Replayer(log.model, log.behavior, settings.tolerance)
    findings: list[Finding] = []
    replayed = _comparable_decisions(replayer, log, episodes, findings)
    differing = [step for step in replayed if step.differs]
    cause = None
    if differing:
        cause = CauseFinder(replayer, episodes, replayed, conditions).likely_cause()

    # Sampling is Unity's default, and a fault only where the game was said to be deterministic.
    if cause == "sampling" and (conditions.sampled or not settings.deterministic):
        findings.append(_sampling_finding(log, settings, conditions))
        replayed, differing = [], []
    elif cause:
        findings.append(Finding("actions-differ", "error", _difference_message(log, replayed, differing, cause)))
    elif not replayed:
        message = (
            f"The recording of {log.name} holds no decision that can be replayed. Record for longer; a model "
            "with memory needs an episode from its start."
        )
        findings.append(Finding("actions-not-compared", "error", message))

    result = ReplayResult(
        behavior=log.name,
        decisions=sum(len(episode.decisions) for episode in episodes),
        compared=len(replayed),
        differing=len(differing),
        largest=max((step.gap for step in replayed), default=None),
        first_difference=differing[0].decision.number if differing else None,
        cause=cause if differing else None,
        sampled=cause == "sampling" or bool(conditions.sampled),
    )
    return ReplayVerdict(result, findings)


def _comparable_decisions(
    replayer: Replayer, log: BehaviorLog, episodes: Sequence[RecordedEpisode], findings: list[Finding]
) -> list[ReplayedDecision]:
    """The replayed decisions, without those that depend on what happened before the recording began."""
    in_order = []
    certain = []
    # These can be compared only if their episode was recorded from its start, which is not known.
    doubtful = []
    for episode in episodes:
        dependent_steps = 0 if episode.whole_start else _steps_that_need_history(log, episode)
        for step in replayer.replay(episode):
            if step.decision.step > dependent_steps:
                certain.append(step)
                in_order.append(step)
            elif episode.whole_start is None:
                doubtful.append(step)
                in_order.append(step)

    begun_earlier = {step.episode for step in doubtful if step.differs}
    if not begun_earlier or not certain or any(step.differs for step in certain):
        return in_order
    for episode in begun_earlier:
        episode.whole_start = False
    message = (
        f"The first episode of {log.name} differs from {log.model.path}, and all later ones agree. "
        "The recording probably began in the middle of that episode, so it was neither compared nor scored."
    )
    findings.append(Finding("actions-not-compared", "warning", message))
    return certain


def _steps_that_need_history(log: BehaviorLog, episode: RecordedEpisode) -> int:
    """How many decisions depend on earlier ones: in memory, or in a PNG stack, which fills only while recording."""
    if log.model.has_memory:
        return len(episode.decisions)
    return max((sensor.stacked_frames - 1 for sensor in log.behavior.sensors if sensor.compressed), default=0)


def _sampling_finding(log: BehaviorLog, settings: Validation, conditions: RecordingConditions) -> Finding:
    message = (
        f"Sampling is switched on for {log.name}, and Unity's noise is not recorded, so its actions could not "
        f"be compared one by one. Taken together, they are like samples of {log.model.path}."
    )
    if log.model.has_memory and conditions.sampled is None:
        message += " A small effect of memory kept across episodes would not show."
    fix = _TICK_THE_BOX
    if conditions.sampled and not settings.deterministic:
        fix = f"give {settings.option('deterministic')}"
    # A player has told us which model ran. In a demo, a very similar one would pass too.
    severity: Severity = "note" if conditions.sampled else "warning"
    return Finding("actions-not-compared", severity, f"{message} To compare them, {fix}.")


def _difference_message(
    log: BehaviorLog,
    replayed: Sequence[ReplayedDecision],
    differing: Sequence[ReplayedDecision],
    cause: DifferenceCause,
) -> str:
    explanation = _EXPLANATIONS[cause]
    if cause == "another-model" and log.model.has_memory and all(step.episode.follows_end for step in replayed):
        explanation += f" The first episode was not recorded whole, so it may also be {_EXPLANATIONS['memory']}"
    first = differing[0]
    decision = first.decision
    return (
        f"{log.name} did not act as {log.model.path} does on {len(differing)} of {len(replayed)} decisions. "
        f"The first is decision {decision.number} of {decision.demo.path.name} (episode {first.episode.number}, "
        f"step {decision.step}): the game took {_actions_text(decision.actions)}, and the model's greedy action is "
        f"{_actions_text(first.greedy)}. The likely cause is {explanation}"
    )


def _actions_text(actions: Actions) -> str:
    values = [f"{value:.5g}" for value in actions.continuous[0]]
    values += [str(index) for index in actions.discrete[0]]
    if len(values) > _MAX_ACTIONS_SHOWN:
        values = [*values[:_MAX_ACTIONS_SHOWN], "..."]
    return f"[{', '.join(values)}]"
