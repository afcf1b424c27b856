"""A policy from an SB3 model on disk."""

import dataclasses

from bridge.errors import InputError
from bridge.policy import Policy
from bridge.profile import Profile, Source
from bridge.sources.sb3.assemble import bare_policy, split_stack_findings, wrapped, wrapper_findings
from bridge.sources.sb3.custom import build_extractor, build_policy
from bridge.sources.sb3.features import custom_extractor
from bridge.sources.sb3.find import model_in
from bridge.sources.sb3.live import describe, predicting
from bridge.sources.sb3.pairing import pair
from bridge.sources.sb3.saved import PACKAGES, Saved, read_model
from bridge.sources.sb3.zoo import read_zoo


def load(profile: Profile) -> Policy:
    source = profile.source
    model = model_in(source.checkpoint)
    if model is None:
        raise InputError(
            f"{source.checkpoint} is not one SB3 model. Point at the zip that model.save wrote.",
            code="unknown-checkpoint",
        )
    saved, zoo = read_model(model), read_zoo(model)
    policy = _bare(saved, source)
    statistics, findings = pair(saved, source.vecnormalize, model, zoo)
    if source.frame_stack == 1:
        findings += split_stack_findings(policy, profile, max(zoo.frames, statistics.frames if statistics else 1))
    unity_stacks = zoo.frames > 1 and source.frame_stack == 1
    policy = dataclasses.replace(
        policy,
        facts=(*policy.facts, *[f"training stacked {zoo.frames} frames, so Unity must too"] * unity_stacks),
        findings=(*policy.findings, *findings, *wrapper_findings(zoo.wrappers)),
    )
    return wrapped(policy, saved, statistics, source.frame_stack)


def _bare(saved: Saved, source: Source) -> Policy:
    if saved.policy_class and not saved.policy_class.startswith(PACKAGES):
        built = build_policy(saved, source)
        return predicting(built, built, describe(built, saved.label, saved.attribute))
    if name := custom_extractor(saved):
        return bare_policy(saved, build_extractor(saved, name, source), source.activation_fn)
    if source.factory or source.args or source.kwargs:
        raise InputError(
            f"{saved.label} has a stock policy and extractor, so there is nothing for source.factory to build. "
            "Remove that key and its arguments.",
            code="bad-profile",
        )
    return bare_policy(saved, activation=source.activation_fn)
