"""Convert reinforcement-learning policies into ONNX models that Unity ML-Agents runs correctly."""

import importlib
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from bridge.behavior import Behavior, Sensor
from bridge.errors import (
    ActionMismatchError,
    BridgeError,
    CheckError,
    InputError,
    MissingKeyError,
    ObservationMismatchError,
    PlayerError,
    UnsupportedError,
)
from bridge.findings import Finding, Result
from bridge.version import __version__

# onnxruntime reports its use to Microsoft, unless this is set before it is imported. Workers and players inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from bridge.batch import convert_many
    from bridge.check import CheckResult, check
    from bridge.convert import ConversionResult, build, convert
    from bridge.inspect import InspectionResult, inspect
    from bridge.policy import Policy
    from bridge.runner import Runner
    from bridge.sources.wrappers.recording import record
    from bridge.sources.wrappers.saving import save_wrappers
    from bridge.validate import ValidationResult, validate, validate_many

__all__ = [
    "ActionMismatchError",
    "Behavior",
    "BridgeError",
    "CheckError",
    "CheckResult",
    "ConversionResult",
    "Finding",
    "InputError",
    "InspectionResult",
    "MissingKeyError",
    "ObservationMismatchError",
    "PlayerError",
    "Policy",
    "Result",
    "Runner",
    "Sensor",
    "UnsupportedError",
    "ValidationResult",
    "__version__",
    "build",
    "check",
    "convert",
    "convert_many",
    "inspect",
    "record",
    "save_wrappers",
    "validate",
    "validate_many",
]

# Imported on first use, so that nobody waits for torch or gRPC who does not need them.
_LAZY_NAMES = {
    "CheckResult": "bridge.check",
    "ConversionResult": "bridge.convert",
    "InspectionResult": "bridge.inspect",
    "Policy": "bridge.policy",
    "Runner": "bridge.runner",
    "ValidationResult": "bridge.validate",
    "build": "bridge.convert",
    "check": "bridge.check",
    "convert": "bridge.convert",
    "convert_many": "bridge.batch",
    "inspect": "bridge.inspect",
    "record": "bridge.sources.wrappers.recording",
    "save_wrappers": "bridge.sources.wrappers.saving",
    "validate": "bridge.validate",
    "validate_many": "bridge.validate",
}


class _Package(ModuleType):
    """This package. A job such as `convert` is both a function and a module, and users need both."""

    def __getattr__(self, name: str) -> Any:
        if name == "envs":
            return importlib.import_module("bridge.envs")
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module 'bridge' has no attribute {name!r}")
        module = importlib.import_module(_LAZY_NAMES[name])
        value = getattr(module, name)
        if module.__name__ == f"bridge.{name}":
            # `import bridge.convert.pipeline as p` looks for `pipeline` on the function, so they share attributes.
            value.__dict__ = module.__dict__
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module bridge.convert would otherwise hide the function of that name.
        if name in _LAZY_NAMES and isinstance(value, ModuleType):
            return
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle, with which Ray and SB3 send functions, knows only plain modules.
        return importlib.import_module, (self.__name__,)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Package
