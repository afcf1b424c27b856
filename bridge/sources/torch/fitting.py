"""Finding the state dict in a file that fits a module, or saying how the nearest one differs."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from bridge.errors import InputError
from bridge.messages import listing
from bridge.profile import Source
from bridge.sources.torch.checkpoint import StateDicts, TorchCheckpoint
from bridge.sources.torch.parts import child_modules
from bridge.sources.user_code.weights import compare_weights, expected_weights, load_weights, plain_name


class PartialFitError(InputError):
    """The file does not fit the module, and does fit the `parts` at these paths."""

    code = "weights-mismatch"

    def __init__(self, message: str, parts: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.parts = parts


def load_first_fit(
    modules: Mapping[str, nn.Module], checkpoint: TorchCheckpoint, source: Source
) -> tuple[str, dict[str, str]]:
    """Load the first of `modules` that some state dict in the file fits exactly.

    Returns that module's path, and for each of its weights the name in the file.
    """
    state_dicts = checkpoint.state_dicts(source)
    for path, module in modules.items():
        fitting = {root: names for root, names in state_dicts.items() if _fits(module, names, checkpoint)}
        if fitting:
            names = checkpoint.choose(fitting)
            taken = {own: names[plain_name(own)] for own in expected_weights(module)}
            load_weights(module, {own: checkpoint.values[full] for own, full in taken.items()})
            return path, taken
    raise _explain_misfit(modules, state_dicts, checkpoint, source)


def fits_somewhere(agent: Any, checkpoint: TorchCheckpoint, source: Source) -> bool:
    """Whether a state dict in the file fits `agent` or one of the modules in it."""
    modules = [agent] if isinstance(agent, nn.Module) else []
    modules += child_modules(agent).values()
    for names in checkpoint.state_dicts(source).values():
        if any(expected_weights(module) and _fits(module, names, checkpoint) for module in modules):
            return True
    return False


def _fits(module: nn.Module, names: Mapping[str, str], checkpoint: TorchCheckpoint) -> bool:
    return not compare_weights(expected_weights(module), names, checkpoint.values)


def _explain_misfit(
    modules: Mapping[str, nn.Module], state_dicts: StateDicts, checkpoint: TorchCheckpoint, source: Source
) -> InputError:
    """Describe the closest pair of a module and a state dict."""
    trials = []
    for module in modules.values():
        wanted = expected_weights(module)
        for names in state_dicts.values():
            differences = compare_weights(wanted, names, checkpoint.values)
            distance = (len(differences.missing) / max(len(wanted), 1), len(differences.unexpected))
            trials.append((distance, differences))
    _, closest = min(trials, key=lambda trial: trial[0])

    path, module = list(modules.items())[-1]
    problem = f"{source.factory} does not fit the weights in {checkpoint.label}. {closest}"
    if parts := _fitting_parts(path, module, state_dicts, checkpoint):
        return PartialFitError(f"{problem} They fit its part {listing(parts)}, which source.submodule can name.", parts)
    fix = _part_of_file_fits(module, checkpoint)
    if not fix:
        fix = "Build the network as it was in training."
        if not closest.missing and not closest.other_shape:
            fix += " If the policy really does not use them, list them under source.ignore_weights."
    return InputError(f"{problem} {fix}", code="weights-mismatch")


def _fitting_parts(path: str, module: nn.Module, state_dicts: StateDicts, checkpoint: TorchCheckpoint) -> list[str]:
    parts = []
    for name, part in module.named_modules():
        if name and expected_weights(part) and any(_fits(part, names, checkpoint) for names in state_dicts.values()):
            parts.append(f"{path}.{name}".strip("."))
    return parts


def _part_of_file_fits(module: nn.Module, checkpoint: TorchCheckpoint) -> str:
    """A sentence that names places in the file, other than state dicts, under which the weights fit. Or nothing."""
    last_weight = "." + plain_name(next(reversed(expected_weights(module)), ""))
    candidates = [name.removesuffix(last_weight) for name in checkpoint.values if name.endswith(last_weight)]
    roots = []
    for root, names in checkpoint.names_under(candidates[:50]).items():
        if _fits(module, names, checkpoint):
            roots.append(root)
    if not roots:
        return ""
    return f"Those under {listing(roots)} fit. If the policy used no others, name that place as source.weights."
