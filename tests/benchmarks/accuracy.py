"""The calibration of the accuracy estimates, and the bias of intensities: the tables of docs/trust.md.

Run it as `python tests/benchmarks/accuracy.py [CASES]`.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from accuracy_scenes import (
    NAMES,
    compute_auc,
    compute_coverages,
    compute_gradient,
    load_unit_scene,
    measure_spot_bias,
)
from feature_scenes import measure_features
from noise.simulated import simulate_frames
from real_cases import compute_gain_over_average, load_cases, print_table

from napari_restore import restore_image, restore_repeats

KINDS = ("white", "camera", "widefield", "CT", "few photons")
MAX_PRECISE_GAIN_DB = 12
Z_SCORES = (5, 6, 8, 12)


def run_simulations():
    """Return one row of measurements for each scene, by noise kind and frame count."""
    results = {}
    for j, kind in enumerate(KINDS):
        for count in (1, 2, 4):
            for k, name in enumerate(NAMES):
                # Other seeds than those that the estimate was tuned on.
                frames, truth = simulate_frames(
                    kind, load_unit_scene(name), count, seed=7000 + 100 * k + 10 * j + count
                )
                result = restore_image(frames[0]) if count == 1 else restore_repeats(frames)
                error, true_gain = (
                    result.image - truth,
                    compute_gain_over_average(result.image, frames, truth),
                )
                ranks = (
                    compute_auc(result.uncertainty, error),
                    compute_auc(compute_gradient(result.image), error),
                )
                gain_error = np.nan if count == 1 else result.gain_db - true_gain
                row = true_gain, gain_error, *compute_coverages(error, result.uncertainty, truth), *ranks
                results.setdefault((kind, count), []).append(row)
    return {key: np.array(rows) for key, rows in results.items()}


def tabulate_gains(results):
    yield "Noise", "True gain, dB", "Runs", "Mean error, dB", "Largest, dB", "Within 0.7 dB"
    for kind in KINDS:
        true_gain, gain_error = np.concatenate([results[kind, count] for count in (2, 4)]).T[:2]
        for label, mask in (
            (f"up to {MAX_PRECISE_GAIN_DB}", true_gain <= MAX_PRECISE_GAIN_DB),
            ("more", true_gain > MAX_PRECISE_GAIN_DB),
        ):
            if mask.any():
                errors = gain_error[mask]
                sizes = f"{errors.mean():+.2f}", f"{np.abs(errors).max():.2f}"
                yield kind, label, len(errors), *sizes, np.count_nonzero(np.abs(errors) <= 0.7)


def tabulate_uncertainties(results):
    yield "Noise", "Frames", "All pixels, %", "Edges, %", "Flat regions, %", "AUC", "Gradient's AUC"
    for kind in KINDS:
        for label, counts in (("1", [1]), ("2 or 4", [2, 4])):
            columns = np.concatenate([results[kind, count] for count in counts]).T
            percentages = (100 * np.quantile(column, [0.5, 0, 1]) for column in columns[2:5])
            cells = [f"{middle:.0f} ({low:.0f} to {high:.1f})" for middle, low, high in percentages]
            yield kind, label, *cells, *(f"{column.mean():.2f}" for column in columns[5:])


def tabulate_spot_bias():
    yield "Peak, photons", *(f"{n} frame(s): {what}" for n in (1, 4) for what in ("flux", "peak"))
    for peak in (3, 5, 10, 30, 100):
        yield (
            peak,
            *(f"{bias:+.1%}" for count in (1, 4) for bias in measure_spot_bias(peak, count, seed_count=10)),
        )


def tabulate_features():
    yield "Flux removed", *(f"{z_score} sigma" for z_score in Z_SCORES), "Within twice the uncertainty"
    for name, options in {
        "spot, sigma 1 px": {"width": 1},
        "spot, sigma 1.5 px": {},
        'the same with `mi="off"`': {"mi": "off"},
        "the same in correlated noise": {"noise_blur": 0.8},
        "the same in 3-D": {"ndim": 3},
        "spot, sigma 3 px": {"width": 3},
        "spot, sigma 7 px": {"width": 7},
        "straight filament, 40 px": {"length": 40, "width": 1.2},
        "straight filament in 3-D, 24 px": {"length": 24, "ndim": 3},
    }.items():
        losses, coverages = zip(
            *(measure_features(z_score, seed_count=8, **options) for z_score in Z_SCORES), strict=True
        )
        yield name, *(f"{loss:z.0%}" for loss in losses), f"{min(coverages):.0%} to {max(coverages):.0%}"


def tabulate_penalty():
    yield "Noise, 4 frames", *(f"AUC at strength {strength}" for strength in (1, 3))
    for kind in KINDS:
        areas = []
        for index, name in enumerate(NAMES):
            frames, truth = simulate_frames(kind, load_unit_scene(name), 4, seed=9000 + index)
            results = (restore_repeats(frames, strength=strength) for strength in (1, 3))
            areas.append(
                [compute_auc(item.penalty, uniform_filter((item.image - truth) ** 2, 15)) for item in results]
            )
        yield kind, *np.mean(areas, axis=0)


def tabulate_real_cases(directory):
    """The truth's noise adds to both errors. It is the average's error beyond the frames' variance."""
    yield "Case", *(title for count in (2, 4) for title in (f"Estimated from {count} frames, dB", "True, dB"))
    rows = {}
    for count in (2, 4):
        for name, frames, truth in load_cases(directory, count):
            result = restore_repeats(frames)
            before, after = (np.mean((image - truth) ** 2) for image in (result.average, result.image))
            matched = frames / next(iter(result.surveys.values())).gains[:, None, None]
            matched -= matched.mean(axis=(1, 2), keepdims=True)
            truth_variance = max(0, before - matched.var(axis=0, ddof=1).mean() / count)
            true_gain = 10 * np.log10((before - truth_variance) / (after - truth_variance))
            rows.setdefault(name, []).extend(f"{gain:.1f}" for gain in (result.gain_db, true_gain))
    yield from ((name, *[*cells, "", ""][:4]) for name, cells in rows.items())


if __name__ == "__main__":
    results = run_simulations()
    for table in (
        tabulate_features(),
        tabulate_spot_bias(),
        tabulate_penalty(),
        tabulate_gains(results),
        tabulate_uncertainties(results),
        *map(tabulate_real_cases, map(Path, sys.argv[1:])),
    ):
        print_table(table)
