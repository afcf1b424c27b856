"""The one name for a numpy array of any type."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
