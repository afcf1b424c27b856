"""Convert reinforcement-learning policies into ONNX models that Unity ML-Agents runs correctly."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from bridge.errors import BridgeError, CheckError, InputError
from bridge.version import __version__

if TYPE_CHECKING:
    from bridge.batch import convert_many
    from bridge.check import check
    from bridge.convert import build, convert
    from bridge.runner import Runner
    from bridge.validate import validate

__all__ = [
    "BridgeError",
    "CheckError",
    "InputError",
    "Runner",
    "__version__",
    "build",
    "check",
    "convert",
    "convert_many",
    "validate",
]

# Imported on first use, so that nobody waits for torch or gRPC who does not need them.
_HOMES = {
    "Runner": "runner",
    "build": "convert",
    "check": "check",
    "convert": "convert",
    "convert_many": "batch",
    "validate": "validate",
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'bridge' has no attribute {name!r}")
        return getattr(importlib.import_module(f"bridge.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module bridge.convert would otherwise hide the function of that name.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Package
