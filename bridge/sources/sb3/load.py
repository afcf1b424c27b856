"""A policy from an SB3 model on disk."""

import dataclasses

from bridge.errors import InputError
from bridge.policy import Policy
from bridge.profile import Profile, Source
from bridge.sources.factory_key import refuse_factory
from bridge.sources.sb3.assemble import assemble_policy
from bridge.sources.sb3.custom import build_extractor, build_policy
from bridge.sources.sb3.extractors import custom_extractor_class
from bridge.sources.sb3.find import contents_of, model_in
from bridge.sources.sb3.live_policy import describe_policy, policy_with_reference
from bridge.sources.sb3.pairing import choose_normalizer
from bridge.sources.sb3.saved import PACKAGES, SavedModel, read_model
from bridge.sources.sb3.wrappers import stack_order_findings, with_wrappers
from bridge.sources.sb3.zoo import read_zoo_run
from bridge.sources.wrappers.listed import left_to_game


def load(profile: Profile) -> Policy:
    """The policy in the profile's model, behind the VecNormalize statistics that belong to it."""
    source = profile.source
    model = model_in(source.checkpoint)
    if model is None:
        raise InputError(
            f"{source.checkpoint} is not one SB3 model. Point at the zip that model.save wrote.",
            code="unknown-checkpoint",
        )
    saved = read_model(model)
    zoo = read_zoo_run(model)
    policy = _unwrapped_policy(saved, source)
    policy = dataclasses.replace(policy, contents=contents_of(model, saved.attribute("num_timesteps")))

    normalizer = None
    has_other_statistics = profile.lists_normalizer or bool(source.normalizer)
    if source.vecnormalize != "none" or not has_other_statistics:
        normalizer, findings = choose_normalizer(saved, source.vecnormalize, model, zoo, settled=has_other_statistics)
        policy = policy.with_findings(findings)
    if source.frame_stack == 1:
        known_frames = max(zoo.frames, normalizer.frames if normalizer else 1)
        policy = policy.with_findings(stack_order_findings(policy, profile, known_frames))
        if zoo.frames > 1 and not isinstance(profile.wrappers, tuple):
            policy = policy.with_facts([f"training stacked {zoo.frames} frames, so Unity must too"])
    if profile.wrappers is None:
        policy = policy.with_findings(left_to_game(zoo.wrappers))
    return with_wrappers(policy, saved, normalizer, source.frame_stack)


def _unwrapped_policy(saved: SavedModel, source: Source) -> Policy:
    if saved.policy_class and not saved.policy_class.startswith(PACKAGES):
        module = build_policy(saved, source)
        return policy_with_reference(module, module, describe_policy(module, saved.label, saved.attribute))
    extractor_class = custom_extractor_class(saved)
    if extractor_class:
        return assemble_policy(saved, build_extractor(saved, extractor_class, source), source.activation_fn)
    refuse_factory(source, saved.label, "policy and extractor")
    return assemble_policy(saved, activation=source.activation_fn)
