"""A training run's YAML settings, read as data. Tags that would build Python objects are dropped."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from bridge.errors import InputError
from bridge.files import read_text

_MAX_BYTES = 1 << 20
_MAX_KEYS = 10_000


@dataclass(frozen=True)
class RunSettings:
    """One mapping in a settings file. Keys are dotted paths below it, and `prefix` is its own path.

    A setting that is null or `{}` counts as absent: Isaac Lab writes `{}` for one that was never given.
    """

    values: Mapping[Any, Any]
    label: str
    prefix: str = ""

    def get(self, key: str, default: Any = None) -> Any:
        """The value at `key`, of any type."""
        value: Any = self.values
        for part in key.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        return default if value is None or value == {} else value

    def section(self, key: str) -> "RunSettings":
        """The mapping at `key`, which is empty if there is none."""
        return RunSettings(self._typed(key, {}, Mapping, "keys and values"), self.label, f"{self.prefix}{key}.")

    def flag(self, key: str, *, default: bool = False) -> bool:
        """A setting that is on or off."""
        return bool(self._typed(key, default, int, "true or false"))

    def text(self, key: str, default: str | None = None) -> str:
        """A word. Without `default`, it must be there."""
        return str(self._typed(key, default, str, "a word"))

    def items(self, key: str, default: list[Any] | None = None) -> list[Any]:
        """A list. Without `default`, it must be there."""
        return list(self._typed(key, default, list, "a list"))

    def number(self, key: str, default: float | None = None) -> float:
        """A number. Without `default`, it must be there."""
        return self._as_number(key, self.get(key, default))

    def number_range(self, key: str, default: list[float] | None = None) -> tuple[float, float]:
        """A low and a high end. Without `default`, they must be there."""
        ends = [self._as_number(key, end) for end in self.items(key, default)]
        if len(ends) != 2 or ends[0] > ends[1]:
            raise self.invalid(key, "a low and a high number")
        return ends[0], ends[1]

    def invalid(self, key: str, wanted: str) -> InputError:
        """The error for a setting that is missing, or is not what is `wanted`."""
        return InputError(
            f"{self.label} needs {wanted} as {self.prefix}{key}. Name the settings that this run was trained with as "
            "source.config, with any ${...} filled in.",
            code="config-mismatch",
        )

    def _typed(self, key: str, default: Any, expected: type, wanted: str) -> Any:
        value = self.get(key, default)
        if not isinstance(value, expected):
            raise self.invalid(key, wanted)
        return value

    def _as_number(self, key: str, value: Any) -> float:
        try:
            return float(value)  # YAML 1.1 takes 1e-5 for text.
        except (TypeError, ValueError, OverflowError) as error:
            raise self.invalid(key, "a number") from error


class _InertLoader(yaml.SafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > _MAX_KEYS:  # Older PyYAML repeats keys, so merges of merges grow vast.
            raise yaml.YAMLError(f"a mapping has more than {_MAX_KEYS:,} keys")

    def construct_untagged(self, _tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node)
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node)
        return node.value or node.tag.rpartition(":")[2]  # A class is written as a tag with no value.


_InertLoader.add_multi_constructor("tag:yaml.org,2002:python/", _InertLoader.construct_untagged)


def read_settings(path: Path) -> RunSettings:
    """Read a YAML file of settings. Nothing in it is imported or run."""
    text = read_text(path, _MAX_BYTES)
    try:
        values = yaml.load(text, _InertLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not valid YAML ({reason}). Copy it again.", code="damaged-file") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no settings. Name the run's own as source.config.", code="config-mismatch")
    return RunSettings(values, str(path))
