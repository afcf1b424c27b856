"""Results as the one JSON object that `--json` prints."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any

from bridge.findings import Result


def render_json(results: Sequence[Result]) -> str:
    """`{"ok": ..., "results": [...]}`, with every field of each result."""
    rows = [{"input": result.input, "ok": result.ok, **dataclasses.asdict(result)} for result in results]
    ok = all(result.ok for result in results)
    return json.dumps({"ok": ok, "results": _finite(rows)}, default=str)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
