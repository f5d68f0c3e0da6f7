"""Fits the chips' parameters to the rows marked `fit`, and prints them."""

import dataclasses

import numpy as np
from measured import measurements
from scipy.optimize import least_squares

from xla_lowering.target import CHIPS

_SHARED = """core_rate starts ramp staged_ramp cube_efficiencies run_cycles shuffle_cycles
round_trip cube_overlap ai_cpu_start ai_cpu_rate"""
_MEMORY = "memory_rate cache_rate"

# The fields, and the measured chips that have them in common.
_GROUPS = [
    (_SHARED, "910B1 910B2 910B3 910B4 910_9382"),
    (_MEMORY, "910B1 910B2 910B3 910_9382"),
    (_MEMORY, "910B4"),
    ("links.rate links.latency", "910B1 910B2 910B3 910B4"),
    ("links.rate links.outer_rate links.latency links.eager_rate links.eager_seconds", "910_9382"),
]
_PARAMETERS = [
    (field, [f"Ascend{name}" for name in names.split()])
    for fields, names in _GROUPS
    for field in fields.split()
]


def _get(chip, field):
    return getattr(chip.links, field[6:]) if field.startswith("links.") else getattr(chip, field)


def _set(chip, field, value):
    if field.startswith("links."):
        return _set(chip, "links", _set(chip.links, field[6:], value))
    return dataclasses.replace(chip, **{field: value})


def _scaled(logarithms):
    chips, factors = dict(CHIPS), iter(np.exp(logarithms))
    for field, names in _PARAMETERS:
        old = _get(CHIPS[names[0]], field)
        new = tuple(x * next(factors) for x in old) if np.ndim(old) else old * next(factors)
        chips |= {name: _set(chips[name], field, new) for name in names}
    return chips


def fit():
    rows = [row for row in measurements() if row.is_fitted]

    def residuals(logarithms):
        chips = _scaled(logarithms)
        return np.log([row.ratio(chips) for row in rows])

    count = sum(np.size(_get(CHIPS[names[0]], field)) for field, names in _PARAMETERS)
    # A few rows are far from all the others, and would bend a sum of squares.
    return _scaled(least_squares(residuals, np.zeros(count), loss="soft_l1", f_scale=0.15).x)


if __name__ == "__main__":
    chips = fit()
    for field, (name, *_) in _PARAMETERS:
        print(name, field, *(f"{x:.3g}" for x in np.atleast_1d(_get(chips[name], field))))
