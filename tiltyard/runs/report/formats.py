"""Numbers as people read them."""

import math
from decimal import Decimal

MISSING = "\N{EN DASH}"
SUFFIXES = ("", "k", "M", "B", "T")


def number(value: float | None, digits: int = 4) -> str:
    """Return a value to so many significant digits, as in 0.0123, 487.3, 12.35k or 3e-5."""
    if value is None or not math.isfinite(value):
        return MISSING
    rounded = Decimal(f"{value:.{digits}g}")
    return in_units_of(rounded, abs(rounded))


def in_units_of(value: Decimal, size: Decimal) -> str:
    """Return every digit of `value` in the notation that suits `size`, as an axis needs."""
    if not value:
        return "0"
    power = size.adjusted()
    if not -4 <= power < 3 * len(SUFFIXES):
        text = f"{value.normalize():e}".replace("e+", "e")
    else:
        thousands = power // 3 if power >= 4 else 0
        text = f"{value.scaleb(-3 * thousands).normalize():,f}{SUFFIXES[thousands]}"
    return text.replace("-", "\N{MINUS SIGN}")


def whole(value: float | None) -> str:
    """Return a value rounded to a whole number, with commas between the thousands."""
    return MISSING if value is None else f"{value:,.0f}"


def duration(seconds: float | None) -> str:
    """Return a time in its two largest units, as in 12 ms, 8.4 s, 3 min 5 s or 3 d 4 h."""
    if seconds is None:
        return MISSING
    if 0 < seconds < 0.9995:
        return f"{number(seconds * 1000, 3)} ms"
    if seconds < 59.95:
        return f"{number(seconds, 3)} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days:,} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"


def percent(fraction: float) -> str:
    """Return a fraction as a whole percentage, which is 0% only for exactly 0."""
    return "<1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"
