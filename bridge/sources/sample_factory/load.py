"""A policy from a Sample Factory experiment, or from one of its checkpoints."""

from torch import nn

from bridge.errors import InputError
from bridge.policy import Network, Policy
from bridge.policy.steps import Affine
from bridge.profile import Profile
from bridge.sources.sample_factory.actions import action_facts, action_heads, find_action_space
from bridge.sources.sample_factory.encoders import in_features
from bridge.sources.sample_factory.find import contents_of
from bridge.sources.sample_factory.observations import build_encoders, policy_inputs, with_normalizer
from bridge.sources.sample_factory.saved import SavedExperiment, read_experiment

_STATISTICS = "obs_normalizer.running_mean_std.running_mean_std"
_NOT_LAYERS_OF_THE_ACTOR = ("critic_", "returns_normalizer.", _STATISTICS)
_HEAD = "action_parameterization.distribution_linear"
_CUSTOM_ADVICE = (
    "It is a custom model, or from before Sample Factory 2. Its forward pass is your code: wrap it in a torch module "
    "and use `framework: torch`, or export it to ONNX and convert that."
)


def load(profile: Profile) -> Policy:
    """Rebuild the actor of Sample Factory's stock model."""
    saved = read_experiment(profile.source)
    weights, config = saved.weights, saved.config
    prefix = "actor_" if any(name.startswith("actor_") for name in weights.names) else ""
    statistics = weights.under(_STATISTICS)

    encoders = build_encoders(weights.under(f"{prefix}encoder.encoders"), statistics, config, profile)
    cells = weights.under(f"{prefix}core.core").cells()
    decoder = weights.under(f"{prefix}decoder.mlp").mlp(config["nonlinearity"], activate_last=True)
    log_std = weights.optional("action_parameterization.learned_stddev")
    # Custom code is named before anything is asked of the user.
    weights.refuse_unused("Sample Factory", _CUSTOM_ADVICE, ignore=(*_NOT_LAYERS_OF_THE_ACTOR, f"{_HEAD}."))
    last = weights.under(_HEAD).linear()
    weights.under(_HEAD).refuse_unused("Sample Factory", _CUSTOM_ADVICE)
    _check_config(saved, recurrent=bool(cells), normalized=bool(statistics))

    features = in_features(decoder) or last.weight.shape[1]
    if cells:
        features = cells[0].from_input.weight.shape[1]
    inputs = policy_inputs(encoders, statistics, config, features, profile)
    space, action_findings = find_action_space(saved, last.weight.shape, profile, has_fixed_std=log_std is not None)
    head = nn.Sequential(decoder, last)
    if log_std is not None:
        head.extend(_mean_limit(saved))

    network = Network([encoder.module for encoder in encoders.values()], cells=cells, head=head)
    policy = Policy(
        inputs=inputs,
        network=network,
        heads=action_heads(space, log_std),
        initial_state=network.initial_state,
        description=_description(saved),
        findings=(*saved.findings, *action_findings),
        contents=contents_of(saved.file, saved.content) if profile.source.checkpoint == saved.file else None,
    )
    return with_normalizer(policy, statistics, config).with_facts(action_facts(space, profile))


def _mean_limit(saved: SavedExperiment) -> list[nn.Module]:
    """The layers with which `continuous_tanh_scale` limits the means, where the std is no output of the network."""
    limit = float(saved.config.get("continuous_tanh_scale") or 0)
    if limit > 0:
        return [Affine(1 / limit), nn.Tanh(), Affine(limit)]
    return []


def _description(saved: SavedExperiment) -> str:
    description = f"Sample Factory, {saved.file.name}"
    steps = saved.content.get("env_steps")
    if isinstance(steps, int):
        description += f", {steps:,} steps"
    return description


def _check_config(saved: SavedExperiment, *, recurrent: bool, normalized: bool) -> None:
    """Refuse a config that the weights contradict, since the activation and the scaling are taken on its word."""
    shown_by_weights = {"use_rnn": recurrent}
    # `normalize_input_keys` may leave out every key, and then there are no statistics either way.
    if normalized or saved.config.get("normalize_input_keys") is None:
        shown_by_weights["normalize_input"] = normalized
    for key, shown in shown_by_weights.items():
        stated = bool(saved.config.get(key, shown))
        if stated != shown:
            raise InputError(
                f"The config says {key} is {str(stated).lower()}, and the weights in {saved.file} say otherwise. It is "
                "of another run, or the model is custom. Name this run's config.json as source.config.",
                code="config-mismatch",
            )
