"""The error for a file that cannot be decoded."""

from bridge.errors import InputError


def damaged_file(label: str, expected: str, cause: Exception) -> InputError:
    """`label` names the file, and `expected` what it was read as, such as "a pickle"."""
    reason = f"{type(cause).__name__}: {str(cause)[:100]}"
    message = f"{label} is cut off, damaged or not {expected} ({reason}). Copy or save it again."
    return InputError(message, code="damaged-file")
