"""Rewards and other measured figures as short text."""

import math

_DIGITS = 4
# What float32 leaves over when rewards such as 0.1 cancel out.
_ROUNDING_NOISE = 1e-6


def figure(value: float, *others: float, digits: int = _DIGITS) -> str:
    """`value`, as finely as suits the largest of it and `others`. Beside 2.9, 1.49e-08 is 0."""
    scale = max(abs(number) for number in (value, *others))
    if not math.isfinite(scale) or scale >= 1e12:
        return f"{value:.{digits}g}"
    if scale < _ROUNDING_NOISE:
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(scale)))
    text = f"{round(value, decimals) + 0.0:.{decimals}f}"  # Adding zero turns -0 into 0.
    return text.rstrip("0").rstrip(".") if decimals else text


def range_text(low: float, high: float, *, digits: int = _DIGITS) -> str:
    """A range in words, such as "from 0 to 2.9" or "always 20"."""
    start, end = figure(low, high, digits=digits), figure(high, low, digits=digits)
    return f"always {start}" if start == end else f"from {start} to {end}"


def spread_text(mean: float, std: float | None) -> str:
    """A standard deviation, or nothing where it is too small to show beside its mean."""
    if not std or figure(std, mean) == "0":
        return ""
    return figure(std, digits=2)


def score_text(mean: float, std: float | None) -> str:
    """A mean reward, with its standard deviation unless all episodes scored alike."""
    spread = spread_text(mean, std)
    return f"{figure(mean, std or 0)} (standard deviation {spread})" if spread else figure(mean)


def counted(count: int, noun: str) -> str:
    """A count with its noun, in the plural where it needs to be."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
