"""Units of length and time, with the spellings that file formats use."""

from typing import NamedTuple


class Unit(NamedTuple):
    symbol: str  # as in OME-XML
    name: str  # as in OME-Zarr
    si_value: float  # in meters or seconds
    is_time: bool = False
    spellings: tuple[str, ...] = ()


_UNITS = (
    Unit("pm", "picometer", 1e-12),
    Unit("Å", "angstrom", 1e-10, spellings=("\\u00c5", "\\u212b")),
    Unit("nm", "nanometer", 1e-9),
    Unit("µm", "micrometer", 1e-6, spellings=("um", "micron", "\\u00b5m", "\\u03bcm")),
    Unit("mm", "millimeter", 1e-3),
    Unit("cm", "centimeter", 1e-2),
    Unit("in", "inch", 0.0254, spellings=("inches",)),
    Unit("m", "meter", 1.0),
    Unit("ns", "nanosecond", 1e-9, True),
    Unit("µs", "microsecond", 1e-6, True, ("us", "usec", "\\u00b5s")),
    Unit("ms", "millisecond", 1e-3, True, ("msec",)),
    Unit("s", "second", 1.0, True, ("sec",)),
    Unit("min", "minute", 60.0, True),
    Unit("h", "hour", 3600.0, True, ("hr",)),
    Unit("d", "day", 86400.0, True),
)
# Case folding also maps the micro sign to the Greek mu.
_UNITS_BY_SPELLING = {
    spelling.casefold(): unit for unit in _UNITS for spelling in (unit.symbol, unit.name, *unit.spellings)
}
UNITS_BY_SYMBOL = {unit.symbol: unit for unit in _UNITS}


def parse_unit(spelling: object) -> str | None:
    """Return the symbol of a unit, or None for "pixel" and any other unknown spelling."""
    text = str(spelling).strip().casefold().replace("metre", "meter")
    unit = _UNITS_BY_SPELLING.get(text) or _UNITS_BY_SPELLING.get(text.removesuffix("s"))
    return unit and unit.symbol


def get_conversion_factor(source: str | None, target: str | None) -> float:
    """Return the factor that converts values from the unit `source` to `target`, or 1 if either is None."""
    return UNITS_BY_SYMBOL[source].si_value / UNITS_BY_SYMBOL[target].si_value if source and target else 1.0
