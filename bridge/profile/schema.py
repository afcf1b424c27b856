"""The JSON Schema of a profile, for editors."""

from typing import Any

from bridge.profile.model import Profile


def json_schema() -> dict[str, Any]:
    """Build the schema of one profile, or of a batch whose `defaults` and `models` each give any part of one."""
    whole = Profile.model_json_schema()
    parts = whole.pop("$defs")
    source = parts["Source"]["properties"]
    source["framework"] = _or_text(source["framework"])  # It has many spellings.
    # YAML editors read these as numbers; we read them as written.
    for schema in (source["policy"], parts["Observation"]["properties"]["key"], whole["properties"]["target"]):
        schema["anyOf"].append({"type": "number"})
    for name in ("Source", "Validation"):
        parts[f"{name}Part"] = {key: value for key, value in parts[name].items() if key != "required"}
    optional_keys = {"source": _reference("SourcePart"), "validate": _reference("ValidationPart")}
    short_keys = {key: source[key] for key in ("checkpoint", "policy")}
    parts["Part"] = {
        "type": "object",
        "additionalProperties": False,
        "properties": whole["properties"] | optional_keys | short_keys,
    }
    models = {"type": "array", "minItems": 1, "items": {"anyOf": [_reference("Part"), {"type": "string"}]}}
    batch = {
        "type": "object",
        "additionalProperties": False,
        "required": ["models"],
        "properties": {"defaults": _reference("Part"), "models": models},
    }
    anchors: dict[str, Any] = {"patternProperties": {"^x-": {}}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "mlagents-bridge profile",
        "if": {"required": ["models"]},
        "then": batch | anchors,
        "else": whole | anchors,
        "$defs": parts,
    }


def _reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def _or_text(schema: dict[str, Any]) -> dict[str, Any]:
    return schema | {"anyOf": [*schema["anyOf"], {"type": "string"}]}
