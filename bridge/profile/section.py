"""What every part of a profile shares: strict keys, and the types of its values."""

import os
import re
import typing
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from bridge.profile.document import typed


class Section(BaseModel):
    """A group of keys. Give each a `Field(description=...)`: the schema and `init` are made from them."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _leave_out_empty(cls, values: Any) -> Any:
        """A key with nothing after it, or with all its lines commented out, is as good as left out."""
        if not isinstance(values, dict):
            return values
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {key: value for key, value in values.items() if value is not None or key not in known}

    @field_validator("*", mode="before")
    @classmethod
    def _read_scalars(cls, value: Any, info: ValidationInfo) -> Any:
        """Only keys that take numbers or truth values get them, so a policy may be called `no` or `007`."""
        return typed(value) if _takes_values(cls.model_fields[str(info.field_name)].annotation) else value


def _takes_values(annotation: Any) -> bool:
    """Whether a key of this type takes a number or a truth value anywhere. `Literal[True]` does."""
    if annotation in (Any, bool, int, float) or isinstance(annotation, int):
        return True
    return any(map(_takes_values, typing.get_args(annotation)))


def resolve_path(value: str | Path, base: Path) -> Path:
    """Find a path, as typed on any system, from the folder `base`."""
    text = os.path.expanduser(str(value).replace("\\", "/"))  # noqa: PTH111 (Path's raises for an unknown user)
    # macOS and Windows spell an accent in different ways, which Linux takes for different names.
    path = base / text
    for spelled in (value, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)):
        if os.path.exists(base / spelled):  # noqa: PTH110 (never raises)
            path = base / spelled
            break
    if ".." not in path.parts or "\0" in text:
        return path
    short = os.path.normpath(path)  # `configs/../out` reads better as `out`, unless a link makes them differ.
    return Path(short) if os.path.realpath(short) == os.path.realpath(path) else path


def base_of(info: ValidationInfo) -> Path:
    """The folder that a profile's relative paths start from."""
    base: Path = (info.context or {}).get("base", Path())
    return base


def read_path(value: Any, info: ValidationInfo) -> Any:
    """A key's value as a path, found from the profile's folder."""
    if isinstance(value, str) and (not value or "\0" in value):
        raise ValueError("must be a path")
    return resolve_path(value, base_of(info)) if isinstance(value, str | Path) else value


def _code(value: str, info: ValidationInfo) -> str:
    """Resolve the file of `file.py:name`. `module:name` becomes that too, if the module lies beside the profile."""
    where, _, name = value.rpartition(":")
    if not where or not re.fullmatch(r"[^\W\d][\w.]*", name):
        raise ValueError("must be file.py:name or module:name")
    beside = base_of(info) / f"{where.replace('.', '/')}.py"
    if where.endswith(".py"):
        where = str(resolve_path(where, base_of(info)))
    elif os.path.isfile(beside):  # noqa: PTH113 (never raises)
        where = str(beside)
    return f"{where}:{name}"


def spelling(value: Any) -> Any:
    """Let a choice be typed in any case, and with hyphens or spaces for underscores."""
    return re.sub(r"[- ]", "_", value.strip().lower()) if isinstance(value, str) else value


def is_none(value: Any) -> bool:
    """Whether a key says that training had no such thing, as opposed to saying nothing."""
    return value is False or spelling(value) in ("none", "false", "no", "off", "nofilter")


def one_or_more(item: Any) -> BeforeValidator:
    """Let the only item of a list stand without brackets."""
    return BeforeValidator(_as_list, json_schema_input_type=item | list[item])


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | dict) else [value]


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def flat_list(value: Any) -> Any:
    """A training script has its numbers in arrays and tensors."""
    return value.reshape(-1).tolist() if hasattr(value, "reshape") else value


def _from_numpy(value: Any) -> Any:
    """A training script has its sizes in numpy, as a space's `n` and `nvec`."""
    if isinstance(value, list | tuple):
        return [item.tolist() if hasattr(item, "tolist") else item for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


Text = Annotated[str, BeforeValidator(_path_as_text)]
FilePath = Annotated[Path, BeforeValidator(read_path)]
Code = Annotated[str, AfterValidator(_code)]
Size = Annotated[int, Field(ge=1, le=1 << 24, strict=True)]
FileOrNone = Annotated[
    Literal["none"] | FilePath,
    Field(union_mode="left_to_right"),
    BeforeValidator(lambda value: "none" if is_none(value) else value, json_schema_input_type=str | bool),
]
Names = Annotated[tuple[str, ...], one_or_more(str)]
Sizes = Annotated[tuple[Size, ...], one_or_more(Size), BeforeValidator(_from_numpy)]
Numbers = float | tuple[float, ...]
