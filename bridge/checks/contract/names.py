"""Names that nearly are the ones Unity looks for."""

import difflib
import re
from collections.abc import Iterable

from bridge import contract
from bridge.messages import listing
from bridge.runner import Signature

_KNOWN = frozenset((*contract.CONSTANTS, *contract.ACTION_OUTPUTS, *contract.OTHER_INPUTS, contract.RECURRENT_OUT))


def closest(name: str, candidates: Iterable[str], *, cutoff: float = 0.8) -> str | None:
    """The candidate that looks like a misspelling of `name`, if any does."""
    by_spelling: dict[str, str] = {}
    for candidate in candidates:
        by_spelling.setdefault(_letters_and_digits(candidate), candidate)
    found = difflib.get_close_matches(_letters_and_digits(name), by_spelling, n=1, cutoff=cutoff)
    return by_spelling[found[0]] if found else None


def near_miss(signature: Signature, name: str) -> str:
    """A sentence on what the file has in place of the output `name`, or nothing."""
    if name in signature.unproduced:
        return f" `{name}` is listed as an output, but no node or initializer produces it."
    if name in signature.metadata:
        return f" `{name}` is in the file's metadata, which Unity never reads: it must be a tensor."
    if name in signature.inputs:
        return f" `{name}` is an input, but it must be an output."
    if name in signature.tensors:
        return f" The graph has a tensor `{name}`, but does not list it as an output."
    for names in (signature.outputs, signature.metadata, signature.tensors):
        other = closest(name, [each for each in names if each not in _KNOWN])
        if other:
            return f" The file has `{other}`, but the name must be exactly `{name}`."
    return ""


def quoted(names: Iterable[str]) -> str:
    """The first few names in backticks, for a message."""
    return listing([f"`{name}`" for name in names], 8)


def _letters_and_digits(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name[:100].lower())
