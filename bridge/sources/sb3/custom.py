"""Building the user's own features extractor or policy class, which the profile must name."""

from typing import Any

from torch import nn

from bridge.errors import InputError
from bridge.profile import Source
from bridge.sources.factory_key import factory_needed
from bridge.sources.sb3.actor import family_of
from bridge.sources.sb3.saved import SavedModel
from bridge.sources.user_code import call_user_code, fill, gym_space, imported, revive_arguments, undisturbed

_TRAINING_ONLY = ("optimizer_class", "optimizer_kwargs", "device")


def build_extractor(saved: SavedModel, extractor_class: str, source: Source) -> nn.Module:
    """The actor's features extractor, built by `source.factory` and holding the saved weights."""
    if not source.factory:
        raise factory_needed(saved.label, "features extractor", extractor_class, _factory_example(extractor_class))
    weights = saved.weights.under(family_of(saved).extractor_name(saved.weights))
    with imported(source.factory) as factory, undisturbed():
        kwargs = revive_arguments(saved.policy_kwargs.get("features_extractor_kwargs") or {}, factory, source.kwargs)
        extractor = call_user_code(factory, gym_space(saved.observation_space), *source.args, **kwargs)
        return fill(extractor, weights, source.factory)


def build_policy(saved: SavedModel, source: Source) -> nn.Module:
    """The whole SB3 policy, built by `source.factory` and holding the saved weights."""
    if not source.factory:
        raise factory_needed(saved.label, "policy class", saved.policy_class, _factory_example(saved.policy_class))
    saved_kwargs = {key: value for key, value in saved.policy_kwargs.items() if key not in _TRAINING_ONLY}
    if saved.attribute("use_sde"):  # On-policy algorithms pass it beside `policy_kwargs`.
        saved_kwargs["use_sde"] = True
    with imported(source.factory) as factory, undisturbed():
        args: list[Any] = [gym_space(saved.observation_space), gym_space(saved.action_space)]
        if not saved.is_ars:  # ARS has no optimizer, and so no schedule for its learning rate.
            args.append(lambda _: 0.0)
        kwargs = revive_arguments(saved_kwargs, factory, source.kwargs)
        policy = call_user_code(factory, *args, *source.args, **kwargs)
        if not hasattr(policy, "predict"):
            raise InputError(
                f"{source.factory} is no SB3 policy. Name the class {saved.policy_class} as source.factory."
            )
        return fill(policy, saved.weights, source.factory)


def _factory_example(dotted_name: str) -> str:
    module, _, name = dotted_name.rpartition(".")
    file = "train" if module == "__main__" else module.replace(".", "/")
    return f"{file}.py:{name}"
