"""The demo: a checkpoint that RLlib trained, converted and then played in the simulated player."""

from pathlib import Path

from bridge.convert.pipeline import convert_profile
from bridge.convert.request import as_profile
from bridge.convert.result import ConversionResult
from bridge.validate import ValidationResult, validate

_NAME = "configs/3dball_rllib.yaml"


def demo_profile() -> Path:
    """The demo's profile, which is inside the package when that is installed, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / _NAME if (package / _NAME).is_file() else package.parent / _NAME


def run_demo(output: Path) -> tuple[ConversionResult, ValidationResult]:
    """Convert and validate as the profile says, and score random actions too."""
    profile, _ = as_profile(demo_profile(), output=output)
    converted = convert_profile(profile, None, str(demo_profile()))
    options = profile.validation.model_dump(exclude_unset=True) if profile.validation else {}
    return converted, validate(output, baseline=True, **options)
