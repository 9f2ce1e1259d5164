"""Single-image noise estimation.

The model: DCT coefficient k of a block is Gaussian with variance

    curve(level) * position * spectrum[k] + scene[k],

where the noise terms are shared by all blocks, and the scene's term differs between blocks and decays with
frequency. The noise is white, possibly before upsampling, unless there is evidence of another spectrum.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import log, sqrt

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Floats, Shape, Volume
from ..autocorrelation import make_positive_definite
from ..blocks import SampleRegion
from ..model import ChannelNoise, NoiseSource
from ..statistics import compute_ramp
from ..variance_curve import CLIPPED_FRACTION, BinnedVariances, LevelBins, fit_variance_curve
from .bands import HIGH, BandPowers
from .dct import BLOCK_SIDE, BlockDct
from .depth import estimate_depth_correlation
from .evidence import compute_noise_evidence
from .flat_blocks import FlatBlocks
from .periodic import estimate_subspace_variance
from .position import estimate_position_map
from .resampling import detect_resampling, upsample_correlation
from .small_images import bound_noise_fraction
from .spectrum import NoiseSpectrum, fit_filtered_spectrum, fit_line_spectrum
from .variance_bounds import VarianceBounds

_MIN_COEFFICIENT_COUNT = 12  # per block; fewer cannot be split into bands
_MIN_BLOCK_COUNT = 30  # independent blocks; fewer cannot show that noise is correlated
_MIN_TISSUE_POWER_RATIO, _MIN_TISSUE_FRACTION = 2.0, 0.2  # relative to the flattest blocks, and to the image
# The weight of the correlated model goes from 0 to 1 over this range. Weak evidence must not give the model
# a texture's spectrum, because the local correction would then raise the variance to the texture's.
_EVIDENCE_RANGE = (0.4, 1.0)
_ROUNDING_SAMPLE_COUNT = 4096
_MAX_ROUNDING_RATIO = 2.0  # of a variance to that of rounding, up to which rounding may be all of it
_MAX_BIN_ERROR = (
    0.3  # relative. A sparse bin's variance comes from the trend, which is at least this accurate
)
_STRUCTURE_ERROR = 0.1  # relative error of a bin whose power may be all structure
_MIN_TEXTURED_FRACTION = 0.5  # of the power that may be structure, from which `source` says so

_ZERO_NOISE = replace(ChannelNoise.from_sigma(0), source=NoiseSource.SINGLE_IMAGE)
_UNMEASURED_NOISE = replace(_ZERO_NOISE, source=NoiseSource.TEXTURED_IMAGE)


def estimate_from_image(
    samples: Sequence[SampleRegion], shape: Shape, context: ExecutionContext
) -> ChannelNoise:
    """Fit the noise model to blocks of a (Z, Y, X) volume. It is zero if the scene may explain all power."""
    dct = BlockDct.from_samples(samples, shape, detect_resampling(samples), context.create_subtask(0.5))
    if not dct.weights.any() or len(dct.laplacian) < _MIN_COEFFICIENT_COUNT:
        return _ZERO_NOISE
    block_count = dct.weights.sum() * dct.blocks.effective_sample_fraction
    bins = LevelBins(dct.level, dct.weights, block_count)
    if dct.size != (BLOCK_SIDE, BLOCK_SIDE) or block_count < _MIN_BLOCK_COUNT:
        return _fit_noise(dct, bins, NoiseSpectrum.create_white(len(dct.laplacian)))

    flat, rounding_variance = (
        FlatBlocks.from_dct(dct, bins, dct.weights),
        _estimate_rounding_variance(samples),
    )
    line_spectrum, is_complete = fit_line_spectrum(flat)
    evidence = 0.0 if is_complete else compute_noise_evidence(flat, rounding_variance)
    context.raise_if_cancelled()
    noise = _fit_noise(dct, bins, line_spectrum) if evidence < 1 else _UNMEASURED_NOISE
    # Smoothing or compression can remove the noise's high frequencies. The floor then is only rounding.
    if _MAX_ROUNDING_RATIO * max(noise.sigma**2, rounding_variance) < flat.spectrum[1:].mean():
        noise = noise if noise.sigma**2 > _MAX_ROUNDING_RATIO * rounding_variance else _UNMEASURED_NOISE
    if evidence <= _EVIDENCE_RANGE[0]:
        if noise.source == NoiseSource.TEXTURED_IMAGE:
            variance = estimate_subspace_variance(dct)
            if variance > max(noise.sigma**2, _MAX_ROUNDING_RATIO * rounding_variance):
                return _create_uniform_noise(dct, variance)
        return noise
    filtered = _fit_noise(dct, bins, fit_filtered_spectrum(_select_tissue(flat, evidence, rounding_variance)))
    return _mix_models(noise, filtered, float(compute_ramp(evidence, _EVIDENCE_RANGE)))


def _estimate_rounding_variance(samples: Sequence[SampleRegion]) -> float:
    """Return the variance of rounding to the smallest difference between pixel values."""
    values = np.concatenate([sample.frames[0].ravel() for sample in samples])
    steps = np.diff(np.sort(values[:: len(values) // _ROUNDING_SAMPLE_COUNT | 1]))
    steps = steps[steps > 0]
    return float(steps.min()) ** 2 / 12 if len(steps) else 0.0


def _select_tissue(flat: FlatBlocks, evidence: float, rounding_variance: float) -> FlatBlocks:
    """Return the flat blocks of the noisier levels, if they have as much `evidence`, and else `flat`.

    The flattest blocks are often air. The noise in tissue is stronger and has another spectrum.
    """
    dct = flat.dct
    weights = dct.weights * (flat.level_power > flat.average(flat.level_power) + log(_MIN_TISSUE_POWER_RATIO))
    min_weight = 2 * _MIN_BLOCK_COUNT / dct.blocks.effective_sample_fraction
    if weights.sum() < max(_MIN_TISSUE_FRACTION * dct.weights.sum(), min_weight):
        return flat
    tissue = FlatBlocks.from_dct(dct, flat.bins, weights)
    return tissue if compute_noise_evidence(tissue, rounding_variance) >= evidence else flat


def _fit_noise(dct: BlockDct, bins: LevelBins, spectrum: NoiseSpectrum) -> ChannelNoise:
    """Fit the curve, the position map and the correlation along Z, for noise with the in-plane `spectrum`."""
    bands = BandPowers.from_dct(dct, spectrum.variances)
    position, factor = estimate_position_map(bands, bins, spectrum.has_streaks)
    if position.size > 1:
        bands = replace(bands, power=bands.power / factor)
    flat = bands.select_flat_blocks(bins)
    level, weight = bins.mean(dct.level, flat), bins.sum(dct.weights) * (bins.sum(flat) > 1e-3)
    clipped_fractions = np.array([bins.mean(fraction, flat) for fraction in dct.clipped_fractions])
    unclipped = (weight > 0) & (clipped_fractions.max(axis=0) < CLIPPED_FRACTION)
    if not weight.any():
        return _UNMEASURED_NOISE
    bounds = VarianceBounds.from_bands(bands, bins, flat, spectrum.is_filtered)
    variance = bounds.estimate_variances(level, unclipped if unclipped.sum() > 2 else weight > 0)
    small_image_factor = 1.0 if spectrum.is_filtered else bound_noise_fraction(bands, flat)
    if variance is None or small_image_factor == 0:
        return _UNMEASURED_NOISE

    depth, noise_fraction = estimate_depth_correlation(dct, bands.get_whitening(HIGH), flat)
    plane = upsample_correlation(spectrum.correlation, dct.resampling)
    quadrant = depth[:, None, None] * plane / plane[0, 0]
    structure = 1 - small_image_factor * bounds.lower / bounds.upper
    variance = variance * small_image_factor * noise_fraction * plane[0, 0]
    error = np.minimum(bounds.error, _MAX_BIN_ERROR)
    points = BinnedVariances(level, variance, error, _STRUCTURE_ERROR * structure, weight, clipped_fractions)
    is_textured = np.average(structure, weights=weight) > _MIN_TEXTURED_FRACTION
    return replace(
        fit_variance_curve(points),
        correlation=_unfold_correlation(quadrant),
        position=position,
        source=NoiseSource.TEXTURED_IMAGE if is_textured else NoiseSource.SINGLE_IMAGE,
    )


def _create_uniform_noise(dct: BlockDct, variance: float) -> ChannelNoise:
    """Return the model of noise that was white, with `variance`, before any upsampling."""
    plane = upsample_correlation(np.ones((1, 1)), dct.resampling)
    noise = ChannelNoise.from_sigma(sqrt(variance))
    return replace(noise, correlation=_unfold_correlation(plane[None]), source=NoiseSource.TEXTURED_IMAGE)


def _unfold_correlation(quadrant: Floats) -> Volume:
    """Return the centered, positive definite autocorrelation for one at non-negative (Z, Y, X) lags."""
    return make_positive_definite(quadrant[np.ix_(*(abs(np.arange(1 - n, n)) for n in quadrant.shape))])


def _mix_models(first: ChannelNoise, second: ChannelNoise, weight: float) -> ChannelNoise:
    """Return the model whose covariance is (1 - `weight`) times `first`'s plus `weight` times `second`'s."""
    terms = [(w, noise) for w, noise in ((1 - weight, first), (weight, second)) if w * noise.sigma > 0]
    if not terms or weight == 1:
        return second
    levels = np.unique(np.concatenate([noise.levels for _, noise in terms]))
    shape = np.max([noise.correlation.shape for _, noise in terms], axis=0)
    covariance = np.zeros(tuple(shape), np.float32)
    for w, noise in terms:
        padding = (shape - noise.correlation.shape) // 2
        covariance += np.float32(w * noise.sigma**2) * np.pad(noise.correlation, np.c_[padding, padding])
    variance = covariance[tuple(shape // 2)]
    return replace(
        max(terms, key=lambda term: term[0] * term[1].sigma ** 2)[1],
        levels=levels,
        variances=np.sum([w * noise.curve(levels) for w, noise in terms], axis=0, dtype=float),
        correlation=covariance / variance,
        typical=float(np.sqrt(variance)),
        source=NoiseSource.TEXTURED_IMAGE,
    )
