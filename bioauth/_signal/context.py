"""What a device records beside the pulse: motion, skin contact and the ambient light."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from bioauth._signal.names import AMBIENT, words
from bioauth.internal.arrays import Floats

_STANDARD_GRAVITY = 9.80665
_AXIS = re.compile(r"(?:(.*\bacc[a-z]*?(?: \w+)*?) ?|a ?)([xyz])\b(.*)")
_STATED_UNITS = {"mg|milli ?g": 1000.0, "m s|mps|ms": _STANDARD_GRAVITY, "g": 1.0}
# Gravity in g, m/s² and mg, and in the counts of a converter.
_USUAL_GRAVITY = np.array([1.0, _STANDARD_GRAVITY, 1000.0, 64, 128, 256, 512, *2 ** np.r_[11:15]])
_GRAVITY_TOLERANCE = 0.25
_ON_SKIN = (
    r"(is )?(on ?(wrist|body|skin)|worn|wearing|(skin |sensor )?contact)( status| flag| detected)?"
)
_OFF_SKIN = r"(is )?(off ?(wrist|body|skin)|(sensor|probe) ?off)( status| flag| detected)?"


def accelerometer_axes(names: list[str]) -> list[str] | None:
    """The names of the first whole set of x, y and z columns."""
    sensors: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in names:
        if found := _AXIS.fullmatch(words(name)):
            sensors[found[1], found[3]].setdefault(found[2], name)
    whole = (axes for axes in sensors.values() if len(axes) == 3)
    return next(([axes[axis] for axis in "xyz"] for axes in whole), None)


def motion_in_g(columns: Mapping[str, Floats]) -> Floats | None:
    """The accelerometer as (3, samples), or None if there is none or its unit is unclear."""
    names = accelerometer_axes(list(columns))
    if names is None:
        return None
    motion = np.array([columns[name] for name in names])
    sizes = np.linalg.norm(motion[:, :: 1 + motion.shape[1] // 100_000], axis=0)
    sizes = sizes[sizes > 0]
    if len(sizes) == 0:
        return None
    for pattern, one_g in _STATED_UNITS.items():
        if re.search(rf"\b[a-z]*[xyz] (.* )?({pattern})\b", words(names[0])):
            return motion / one_g
    # A wrist feels 1 g most of the time, which gives the unit.
    misfit = np.abs(np.median(sizes) / _USUAL_GRAVITY - 1)
    in_g: Floats = motion / _USUAL_GRAVITY[np.argmin(misfit)]
    return in_g if misfit.min() < _GRAVITY_TOLERANCE else None


def skin_contact(columns: Mapping[str, Floats]) -> Floats | None:
    """1 on the skin and 0 off it, or None if no column says."""
    if (flag := contact_flag(columns)) is None:
        return None
    name, values = flag
    return 1 - values if re.fullmatch(_OFF_SKIN, words(name)) else values


def contact_flag(columns: Mapping[str, Floats]) -> tuple[str, Floats] | None:
    """The name of the column about skin contact, and its readings, each held until the next."""
    for name, values in columns.items():
        if re.fullmatch(f"{_ON_SKIN}|{_OFF_SKIN}", words(name)):
            known = np.isfinite(values)
            if known.any() and np.isin(values[known], (0, 1)).all():
                return name, values[known][np.maximum(np.cumsum(known) - 1, 0)]
    return None


def ambient_light(columns: Mapping[str, Floats]) -> Floats | None:
    """The liveliest column that is named so: a device may have several, or log a gain too."""
    named = [
        values
        for name, values in columns.items()
        if re.search(rf"\b({AMBIENT})\b", words(name)) and "temp" not in words(name)
    ]
    return max(named, key=lambda light: np.nansum(np.abs(np.diff(light[:100_000]))), default=None)
