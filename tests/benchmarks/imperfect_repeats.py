"""Measure the error that each imperfection of repeats adds, relative to perfect repeats of the same scene.

    python tests/benchmarks/imperfect_repeats.py

It prints the table of docs/repeats.md, and fails if a cost exceeds `MAX_COST_DB`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from real_cases import print_table

from napari_restore import restore_repeats
from napari_restore.samples import fluorescence
from napari_restore.settings import DEFAULTS

MAX_COST_DB = 0.7
FRAME_COUNT, SIZE, BORDER = 4, 256, 32
READ_NOISE = 0.5  # photons
ZERO_SHIFTS = [(0, 0)] * FRAME_COUNT
SUBPIXEL_SHIFTS = [(0, 0), (0.3, -0.4), (0.5, 0.5), (-0.7, 0.2)]
LARGE_SHIFTS = [(0, 0), (3.4, -2.0), (-7.5, 5.2), (12.3, 15.8)]
INTERIOR = np.s_[16:-16, 16:-16]  # in view in every frame


def generate_scenes(seed):
    """Return scenes in photons, with a border for the shifts."""
    cells = fluorescence(frames=1, size=SIZE + 2 * BORDER, seed=seed).truth.astype(float)
    cells = ndimage.gaussian_filter(cells - cells.min(), 0.7)  # band-limited, as by optics
    cells = 0.1 + 0.9 * cells / cells.mean()
    return {f"{photons} photon{'s' * (photons > 1)}": photons * cells for photons in (1, 10, 100)}


def shift_and_crop(scene, shift=(0, 0)):
    shifted = np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(scene), shift)).real
    return shifted[BORDER:-BORDER, BORDER:-BORDER].clip(0)


def acquire_frames(scene, seed, shifts=ZERO_SHIFTS, gains=(1,) * FRAME_COUNT):
    rng = np.random.default_rng(seed)
    intensities = np.stack(
        [gain * shift_and_crop(scene, shift) for gain, shift in zip(gains, shifts, strict=True)]
    )
    return rng.poisson(intensities) + rng.normal(0, READ_NOISE, intensities.shape)


def generate_defects(seed, shape):
    """Return 50 to 5000 photons in 0.1% of the pixels, and 0 elsewhere."""
    rng = np.random.default_rng([seed, 1])
    return (rng.random(shape) < 1e-3) * np.exp(rng.uniform(np.log(50), np.log(5000), shape))


def generate_cases(scene, seed):
    """Return the frames and the mask of scored pixels, by case name."""
    perfect, full_mask = acquire_frames(scene, seed), np.ones((SIZE, SIZE), bool)
    sigma = np.sqrt(shift_and_crop(scene) + READ_NOISE**2)
    hot = generate_defects(seed, full_mask.shape) * max(1, sigma.mean() / 2)
    spikes = generate_defects(seed, perfect.shape) * max(1, sigma.mean() / 2)
    holes = np.where(spikes > 0, np.nan, perfect)
    noisy_frame = shift_and_crop(scene) + 4 * sigma * np.random.default_rng([seed, 2]).normal(
        size=sigma.shape
    )
    cases = {
        "Drift by fractions of a pixel": acquire_frames(scene, seed, SUBPIXEL_SHIFTS),
        "Drift of up to 20 px": acquire_frames(scene, seed, LARGE_SHIFTS),
        "The same, with fixed hot pixels": acquire_frames(scene, seed, LARGE_SHIFTS) + hot,
        "Bleaching from 130% to 70%": acquire_frames(scene, seed, gains=(1.3, 1.1, 0.9, 0.7)),
        "Flicker of 20%": acquire_frames(scene, seed, gains=(1.2, 0.8, 1.1, 0.9)),
        "Spikes in 0.1% of each frame": perfect + spikes,
        "NaN in 0.1% of each frame": holes,
        "A blank frame as well": np.insert(perfect, 0, 0, axis=0),
        "A copy of a frame as well": perfect[[0, 1, 1, 2, 3]],
        "A frame with 4 times the noise as well": np.insert(perfect, 1, noisy_frame, axis=0),
        "Drift, bleaching and spikes together": acquire_frames(
            scene, seed, LARGE_SHIFTS, (1.3, 1.1, 0.9, 0.7)
        )
        + spikes,
    }
    masked_cases = {name: (frames, full_mask) for name, frames in cases.items()}
    return masked_cases | {"Fixed hot pixels, scored on the other pixels": (perfect + hot, hot == 0)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prior", default=DEFAULTS.prior)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    costs = {}
    for seed in range(args.seeds):
        for level, scene in generate_scenes(seed).items():

            def compute_squared_errors(frames, scene=scene):
                return (restore_repeats(frames, prior=args.prior).image - shift_and_crop(scene)) ** 2

            baseline = compute_squared_errors(acquire_frames(scene, seed))
            for name, (frames, score_mask) in generate_cases(scene, seed).items():
                mask = score_mask[INTERIOR]
                ratio = (
                    compute_squared_errors(frames)[INTERIOR][mask].mean() / baseline[INTERIOR][mask].mean()
                )
                costs.setdefault(name, {}).setdefault(level, []).append(10 * np.log10(ratio))
    levels = list(next(iter(costs.values())))
    means = {name: [np.mean(row[level]) for level in levels] for name, row in costs.items()}
    print_table([["Imperfection", *levels], *([name, *np.round(row, 2) + 0] for name, row in means.items())])
    return int(np.max(list(means.values())) > MAX_COST_DB)


if __name__ == "__main__":
    sys.exit(main())
