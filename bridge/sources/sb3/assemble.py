"""What `predict` does, as a policy: the preprocessing, the features extractor, any LSTM, and the actor."""

import re

import torch
from torch import nn

from bridge.errors import InputError
from bridge.findings import Finding
from bridge.policy import Network, Policy
from bridge.sources.sb3.actor import ActorModules, family_of
from bridge.sources.sb3.extractors import WithExtractor, stock_encoders
from bridge.sources.sb3.observations import policy_inputs, preprocessing_steps
from bridge.sources.sb3.saved import SavedModel

# Critics, targets, gSDE's noise, and the second name under which a shared extractor is saved.
_NOT_THE_ACTOR = re.compile(
    r"(critic\w*|\w+_target|lstm_critic|(mlp_extractor\.)?value_net|(vf_|(actor\.)?sde_)?features_extractor)\."
)
_SDE_IS_GREEDY = Finding(
    "greedy-only",
    "warning",
    "This policy explores with gSDE, whose noise is held across steps, and a model cannot reproduce that. Both outputs "
    "give the mean action, as predict(deterministic=True) does.",
)
_STOCK_PACKAGES = ("bridge", "torch", "stable_baselines3", "sb3_contrib")
# The algorithm's name is not saved, but each has a module of policies or an attribute of its own.
_ALGORITHM_BY_MODULE = {
    "maskable": "MaskablePPO",
    "recurrent": "RecurrentPPO",
    "crossq": "CrossQ",
    "qrdqn": "QR-DQN",
    "tqc": "TQC",
    "sac": "SAC",
    "dqn": "DQN",
    "ars": "ARS",
}
_ALGORITHM_BY_ATTRIBUTE = {"cg_max_steps": "TRPO", "n_epochs": "PPO", "gae_lambda": "A2C"}


def assemble_policy(saved: SavedModel, extractor: nn.Module | None = None, activation: str | None = None) -> Policy:
    """The policy without the environment's wrappers.

    `extractor` is the user's own features extractor, where the model has one. `activation` is `source.activation_fn`.
    """
    family = family_of(saved)
    extractor_name = family.extractor_name(saved.weights)
    extractor_weights = saved.weights.under(extractor_name)
    actor = family.build(ActorModules(saved, activation, family.default_activation))
    cells = saved.weights.under("lstm_actor").cells()
    network: nn.Module
    if extractor is None:
        network = core = Network(stock_encoders(saved, extractor_weights), cells=cells, head=actor.layers)
    else:
        core = Network([nn.Identity()], cells=cells, head=actor.layers)
        network = WithExtractor(extractor, saved.observation_space, core)
    _refuse_unused_weights(saved, extractor_name)

    policy = Policy(
        inputs=policy_inputs(saved, extractor_weights),
        network=network,
        heads=(actor.head,),
        initial_state=core.initial_state,
        description=_description(saved),
        findings=(_SDE_IS_GREEDY,) if actor.uses_sde else (),
        user_code=any(_is_user_class(module) for module in network.modules()),
    ).with_steps(preprocessing_steps(saved))
    if saved.is_old_her:
        policy = policy.with_facts(["the observation is HER's `observation`, then its `desired_goal`"])
    if not policy.user_code:
        _check_output_width(policy, saved.label)
    return policy


def _refuse_unused_weights(saved: SavedModel, extractor_name: str) -> None:
    def is_not_needed(name: str) -> bool:
        return bool(_NOT_THE_ACTOR.match(name)) and not name.startswith(f"{extractor_name}.")

    # Of a live policy only the LSTM is rebuilt from weights; its other modules are copied whole.
    rebuilt = saved.weights.under("lstm_actor") if saved.copy_submodule else saved.weights
    advice = "Pass the live model to bridge.convert, or use `framework: torch`."
    rebuilt.refuse_unused("SB3", advice, ignore=is_not_needed)


def _is_user_class(module: nn.Module) -> bool:
    return type(module).__module__.partition(".")[0] not in _STOCK_PACKAGES


def _check_output_width(policy: Policy, label: str) -> None:
    state = None if policy.initial_state is None else policy.initial_state[None]
    with torch.no_grad():
        parameters, _ = policy.network([torch.zeros(1, *one.shape) for one in policy.inputs], state, None)
    if parameters.shape != (1, policy.heads[0].width):
        message = f"The weights in {label} do not fit its action space. It is damaged: copy or save it again."
        raise InputError(message, code="damaged-file")


def _description(saved: SavedModel) -> str:
    description = f"Stable-Baselines3 {_algorithm(saved)}"
    steps = saved.attribute("num_timesteps")
    if isinstance(steps, int):
        description += f", {steps:,} steps"
    return description


def _algorithm(saved: SavedModel) -> str:
    modules = saved.policy_class.split(".")
    if "td3" in modules:
        return "DDPG" if saved.attribute("target_noise_clip") == 0 else "TD3"
    for module in modules:
        if module in _ALGORITHM_BY_MODULE:
            return _ALGORITHM_BY_MODULE[module]
    for attribute, algorithm in _ALGORITHM_BY_ATTRIBUTE.items():
        if saved.attribute(attribute) is not None:
            return algorithm
    return "policy"
