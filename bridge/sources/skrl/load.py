"""From a checkpoint of skrl to a policy."""

from bridge.errors import InputError
from bridge.messages import BLANK
from bridge.policy import Policy
from bridge.policy.weights import Weights
from bridge.profile import Profile
from bridge.sources.isaac_lab.messages import (
    FACTORY_ADVICE,
    RunQuestions,
    custom_network,
)
from bridge.sources.isaac_lab.networks import (
    try_network,
    weights_of,
)
from bridge.sources.isaac_lab.runs import find_settings, read_checkpoint
from bridge.sources.skrl.definitions import declared_network
from bridge.sources.skrl.find import choose_file, contents_of, read_modules
from bridge.sources.skrl.heads import Mixin
from bridge.sources.skrl.observations import find_scaler, network_inputs, scaler_steps


def load(profile: Profile) -> Policy:
    """Rebuild the policy or Q-network from its settings, with its observation scaler."""
    file = choose_file(profile.source.checkpoint, profile.source.checkpoint_kind)
    content = read_checkpoint(file, "skrl")
    role, modules = read_modules(file, content, profile.source.policy)
    weights = weights_of(modules[role], file)
    if not any(name.partition(".")[0].endswith("_container") for name in weights.names):
        raise custom_network(file, "a model that was written in Python")
    questions = RunQuestions(file)
    settings = find_settings(file, profile.source)
    if settings is None:
        raise _ask_for_settings(weights, role, profile, questions)

    scaler = find_scaler(modules, settings, file)
    network, network_facts = declared_network(weights, settings, role)
    if network.reads("STATES") and scaler.release == 2:
        what = "a policy that reads STATES, which in skrl 2 is the privileged state and not the observation"
        raise custom_network(file, what)
    is_release_1 = scaler.release == 1 or network.reads("STATES")
    mixin = Mixin(settings.section(f"models.{role}"), role, is_release_1=is_release_1)

    inputs = network_inputs(network, scaler.statistics, profile, questions)
    mixin.ask_for_actions(profile, questions)
    if inputs is None:
        raise questions.error()
    network.inputs = inputs
    width = try_network(network, inputs, file)
    questions.ask()
    head, findings = mixin.head(weights, width, profile, network.ending)
    other_heads = [f"{name}_layer." for name in settings.section("models").values if name != role]
    weights.refuse_unused("skrl", FACTORY_ADVICE, ignore=other_heads)

    facts = [f"the settings are those in {settings.label}", *network_facts]
    if scaler.statistics:
        facts.append("the observation scaler is baked in")
    policy = Policy(
        inputs=inputs,
        network=network,
        heads=(head,),
        description=f"skrl {settings.text('agent.class', role)}, {file.name}",
        facts=tuple(facts),
        findings=tuple(findings),
        contents=contents_of(file, content),
    )
    return policy.with_steps(scaler_steps(scaler, inputs, profile))


def _ask_for_settings(weights: Weights, role: str, profile: Profile, questions: RunQuestions) -> InputError:
    """The settings would show what else is needed, so whatever may be is asked for with them."""
    questions.add_settings("its activations and inputs")
    if "log_std_parameter" in weights and profile.actions.low is None:
        questions.add_bounds("; leave both out unless the policy clips its actions")
    elif "log_std_parameter" not in weights and role == "policy" and not profile.actions.branches:
        hint = "for a MultiDiscrete space; otherwise leave it out"
        questions.add("the sizes of any branches", {"actions.branches": f"{BLANK}  # {hint}"})
    return questions.error()
