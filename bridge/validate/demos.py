"""Validating from demos that were recorded while Unity itself ran the model."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from bridge.behavior import Behavior
from bridge.errors import CheckError, InputError
from bridge.files.globs import list_folder, real_path
from bridge.findings import Finding
from bridge.profile.validation import Validation
from bridge.unity import simulated
from bridge.unity.demonstration import PLANAR_FLOATS_VERSION, Demonstration
from bridge.validate import scores
from bridge.validate.assignment import ModelAssignment
from bridge.validate.diagnosis import RecordingConditions
from bridge.validate.models import LoadedModel
from bridge.validate.recording import RecordedEpisode, read_episodes
from bridge.validate.rollout import Progress
from bridge.validate.run import ValidationRun
from bridge.validate.scores import BehaviorLog
from bridge.validate.verdict import replay_recording


def play_demos(models: Mapping[str | None, LoadedModel], settings: Validation, progress: Progress) -> ValidationRun:
    """Score every whole episode in the demos, and replay every decision. `progress` counts behaviors."""
    demos: dict[str, list[Demonstration]] = {}
    for path in find_demos(settings.demo):
        demo = Demonstration(path)
        demos.setdefault(demo.full_behavior_name, []).append(demo)
    run = ValidationRun(behaviors={name: recorded_behavior(own) for name, own in demos.items()})
    run.simulated = all(own[0].name == simulated.DEMO_NAME for own in demos.values())
    assignment = ModelAssignment(models, settings)
    try:
        assigned = assignment.assign(run.behaviors)
        if assignment.waiting:
            raise assignment.why_absent(run.behaviors)
        for position, (name, model) in enumerate(assigned.items()):
            progress(position, len(assigned))
            run.logs[name] = start_log(name, run.behaviors[name], demos[name][0], model)
            _judge_behavior(run, run.logs[name], demos[name], settings)
    except CheckError as error:
        run.fail(error)
        return run

    progress(len(assigned), len(assigned))
    unplayed = [name for name in demos if name not in assigned]
    if unplayed:
        message = f"No model was given for {', '.join(unplayed)}, so those demos were left out. Add NAME=MODEL."
        run.findings.append(Finding("behavior-not-played", "warning", message))
    run.findings += scores.low_rewards(run.logs.values(), settings)
    return run


def recorded_behavior(demos: Sequence[Demonstration]) -> Behavior:
    """The sensors and actions that demos of one behavior share."""
    behavior = demos[0].behavior()
    for demo in demos[1:]:
        if not demo.behavior().fits(behavior):
            raise InputError(
                f"{demos[0].path} and {demo.path} are both of {behavior.name}, but their agents differ: one has "
                f"{behavior}, and the other {demo.behavior()}. Give demos of one version of the agent.",
                code="several-behaviors",
            )
    return behavior


def start_log(name: str, behavior: Behavior, demo: Demonstration, model: LoadedModel) -> BehaviorLog:
    """An empty log for a recorded behavior. Demos lack actuator components' branches, so the model's are taken."""
    if behavior.gaps:
        branches = model.signature.behavior.branches
        if not demo.has_branches(branches):
            raise CheckError(
                f"{model.path} has the branches {list(branches)}, which do not fit the actions and masks that {name} "
                "recorded. Count the branches of its actuator components too.",
                code="behavior-mismatch",
            )
        behavior = dataclasses.replace(behavior, branches=branches, gaps=())
    return BehaviorLog(name, behavior, model, episodes=0)


def judge_recording(
    run: ValidationRun,
    log: BehaviorLog,
    episodes: Sequence[RecordedEpisode],
    settings: Validation,
    conditions: RecordingConditions,
) -> list[Finding]:
    """Tally the recorded actions and observations in `log`, add their replay to `run`, and return its findings."""
    demos: set[Demonstration] = set()
    for episode in episodes:
        for decision in episode.decisions:
            demos.add(decision.demo)
            log.actions.record(decision.actions, decision.masks())
            if log.observations.wants_step():
                log.observations.add(decision.observations())
            run.steps += 1

    verdict = replay_recording(log, episodes, settings, conditions)
    unsure = [demo for demo in demos if demo.float_order_is_unknown]
    if unsure and not verdict.passed:
        # A demo does not say which package wrote it, and they order an uncompressed image's floats in two ways.
        for demo in unsure:
            demo.package_version = PLANAR_FLOATS_VERSION
        other = replay_recording(log, episodes, settings, conditions)
        if other.passed or other.result.differing < verdict.result.differing:
            verdict = other
    run.replays.append(verdict.result)
    return verdict.findings


def find_demos(given: Sequence[str]) -> list[Path]:
    """The demos among these files and folders, each once."""
    files: list[Path] = []
    for path in map(Path, given):
        if os.path.isdir(path):  # noqa: PTH112 (never raises)
            inside = [file for file in list_folder(path) if file.suffix.lower() == ".demo"]
            if not inside:
                message = f"The folder {path} holds no .demo file that can be read. Check the path."
                raise InputError(message, code="missing-file")
            files += inside
        elif path.suffix.lower() in (".meta", ".prefab", ".unity", ".onnx"):
            message = f"{path} is not a .demo file. Give the file that the agent's Demonstration Recorder wrote."
            raise InputError(message, code="not-an-asset")
        elif not os.path.lexists(path):
            raise InputError(f"{path} does not exist. Give a .demo file, or a folder of them.", code="missing-file")
        else:
            files.append(path)
    return list({real_path(file): file for file in files}.values())


def _judge_behavior(run: ValidationRun, log: BehaviorLog, demos: Sequence[Demonstration], settings: Validation) -> None:
    episodes = []
    for demo in demos:
        episodes += read_episodes(demo, log.behavior)
    # The replay comes first, since it can show that a first episode was not recorded from its start.
    replay_findings = judge_recording(run, log, episodes, settings, RecordingConditions())
    log.episodes.finished = [episode.score for episode in episodes if episode.is_whole]
    run.findings += _partial_episodes(log.name, episodes)
    run.findings += replay_findings


def _partial_episodes(name: str, episodes: Sequence[RecordedEpisode]) -> list[Finding]:
    partial = sum(not episode.is_whole and episode.score.decisions > 0 for episode in episodes)
    if not any(episode.is_whole for episode in episodes):
        message = (
            f"No episode of {name} was recorded from its start to its end, so there is no score. Record for longer."
        )
        return [Finding("episodes-partial", "warning", message)]
    if partial:
        message = (
            f"The recording began or ended in the middle of {partial} of the episodes of {name}; those are not scored."
        )
        return [Finding("episodes-partial", "note", message)]
    return []
