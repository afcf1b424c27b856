"""The kinds of error that we raise. A message names the file or key, what was found, and the fix."""

import contextlib
import errno
from collections.abc import Iterator

from bridge.messages import yaml_lines

HOW_TO_REPORT = "run again with --verbose, and report the traceback to the maintainers of mlagents-bridge."
# Ends the message of a broad `except`, which cannot tell bad input from a bug of ours.
MAY_BE_OURS = f"Otherwise the fault may be ours: {HOW_TO_REPORT}"

_FILE_FAULTS = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EFBIG, errno.ENAMETOOLONG, errno.ELOOP)


class BridgeError(Exception):
    """A job could not be done. `code` is the stable finding code under which the failure is reported."""

    code = "failed"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code

    @staticmethod
    def wrap(error: BaseException) -> "BridgeError":
        """Any exception as a `BridgeError`. One that neither the input nor the machine explains is probably our bug."""
        if isinstance(error, BridgeError):
            return error
        if isinstance(error, MemoryError):
            return InputError("Memory ran out. Free some, run fewer --jobs, or check the input.", code="too-large")
        if isinstance(error, OSError) and error.errno in _FILE_FAULTS:
            return InputError(f"{error}. Check the path, its permissions and the free space.")
        message = f"Unexpected {type(error).__name__}: {error}. The fault may be ours: {HOW_TO_REPORT}"
        return BridgeError(message, code="internal-error")


class InputError(BridgeError):
    """A file, profile or argument is wrong (exit status 2)."""

    code = "bad-input"


class UnsupportedError(InputError):
    """The input is sound, but holds something that we cannot reproduce exactly (exit status 2)."""

    code = "unsupported"


class ObservationMismatchError(InputError):
    """The sensors that the profile or the agent gives are not what the policy reads (exit status 2)."""

    code = "observation-mismatch"


class ActionMismatchError(InputError):
    """The actions that the profile or the agent gives are not those of the policy (exit status 2)."""

    code = "action-mismatch"


class CheckError(BridgeError):
    """A converted model failed one of its checks, so nothing was written (exit status 1)."""

    code = "check-failed"


class PlayerError(BridgeError):
    """A Unity player or Editor failed, hung or went away (exit status 1)."""

    code = "player-failed"


class MissingKeyError(InputError):
    """The checkpoint does not record something, so the profile must say it.

    `keys` maps each dotted key to an example value in YAML. The message ends with them as lines to add.
    """

    code = "missing-key"

    def __init__(self, message: str, keys: dict[str, str] | None = None) -> None:
        self.reason = message
        self.keys = keys or {}
        if self.keys:
            message += " Add to the profile (if there is none, `mlagents-bridge init` writes one):"
            for line in yaml_lines(self.keys):
                message += f"\n    {line}"
        super().__init__(message)


@contextlib.contextmanager
def as_bridge_errors() -> Iterator[None]:
    """Raise whatever goes wrong in the block as a `BridgeError`, with the original as its cause."""
    try:
        yield
    except BridgeError:
        raise
    except Exception as error:
        raise BridgeError.wrap(error) from error
