"""Common transforms for the channels of one acquisition, which are surveyed independently.

Drift may be measurable only in a bright channel, and a channel's first frame may be blank.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..registration.shift_model import MIN_DRIFT, STRICT_CHI_SQUARED
from .survey import Survey


def align_channel(surveys: Sequence[Survey], channel_index: int) -> Survey:
    """Return one channel's survey, with the transforms of the most precisely registered channel.

    The channel keeps its relative motion if a chi-squared test of its shift estimates rejects those.
    """
    reference_channel = int(np.argmax([_compute_total_precision(survey) for survey in surveys]))
    survey, reference = surveys[channel_index], surveys[reference_channel]
    used_indices, reference_shifts = survey.used_indices.tolist(), reference.shifts
    common_indices = np.intersect1d(used_indices, reference.used_indices).tolist()
    if reference_channel == channel_index or not reference_shifts.any() or not common_indices:
        return survey
    origin_shift = reference_shifts[common_indices[0]] - survey.shifts[common_indices[0]]
    transforms = list(survey.transforms)
    for index in used_indices:
        transforms[index] = transforms[index].translate_by(origin_shift)
    expected_shifts = reference_shifts - transforms[used_indices[0]].shift
    chi_squared = [
        survey.shift_estimates[index].compute_chi_squared(expected_shifts[index], MIN_DRIFT)
        for index in common_indices
        if index in survey.shift_estimates
    ]
    if not chi_squared or np.mean(chi_squared) < STRICT_CHI_SQUARED:  # noise gives a mean of about 4
        for index in common_indices:
            transforms[index] = reference.transforms[index]
    elif used_indices[0] == reference.used_indices[0]:
        return survey  # the channels were acquired sequentially, and moved differently
    return replace(survey, transforms=tuple(transforms), reference_channel=reference_channel)


def _compute_total_precision(survey: Survey) -> float:
    return sum(float(estimate.last_step.precision.trace()) for estimate in survey.shift_estimates.values())
