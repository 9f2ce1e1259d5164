"""Reproduce both papers' experiments, and print the tables of docs/methods.md."""

import argparse
import sys
from itertools import product
from pathlib import Path

import numpy as np
from scipy.ndimage import correlate1d, gaussian_filter
from scipy.stats import mannwhitneyu

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from paper_scenes import PHOTOGRAPHS, compute_gain_db, degrade_image, load_photograph
from real_cases import load_cases, print_table

from napari_restore import restore_image, restore_repeats, samples
from napari_restore.core.execution import ExecutionContext
from napari_restore.numerics import pyramid
from napari_restore.priors.lines import pseudolikelihood

METHODS = {
    'Eq. 6, `mi="off"`': {"prior": "smooth", "mi": "off"},
    'Algorithm 1, `mi="parzen"`': {"prior": "smooth", "mi": "parzen"},
    'Algorithm 1, `mi="gaussian"`': {"prior": "smooth", "mi": "gaussian"},
    'Eq. 18, `prior="lines"`': {"prior": "lines", "mi": "off"},
}
# The MRF paper's Table 1, fine to coarse: sigma^2, mu, gamma, and the SNR before and after.
TABLE_1 = [
    (42.23, 0.025, 3.53, 5.609, 8.281),
    (33.03, 0.0285, 3.321, 12.368, 8.885),
    (39.4, 0.0214, 3.01, 13.617, 7.273),
    (38.66, 0.0101, 2.677, 13.803, 7.332),
    (0.02, 0.0038, 2.048, 14.613, 14.613),
]


def print_titled_table(title, header, rows):
    print(f"\n{title}")
    print_table([header, *rows])


def compute_mse(image, truth):
    return float(np.mean((image - truth) ** 2))


def restore_with_sobel_edges(average, threshold, smoothness):
    """Eq. 18 as the MI paper solves it, with the edge process fixed by a 7x7 Sobel detector."""
    blur, slope = np.array([1, 6, 15, 20, 15, 6, 1]) / 64, np.array([-1, -4, -5, 0, 5, 4, 1]) / 32
    edges = np.hypot(*(correlate1d(correlate1d(average, slope, k), blur, 1 - k) for k in (0, 1))) > threshold
    weight, estimate = smoothness * ~edges, average
    for _ in range(4 * smoothness):
        neighbor_mean = sum(correlate1d(estimate, [0.25, 0, 0.25], axis) for axis in (0, 1))
        estimate = (average + weight * neighbor_mean) / (1 + weight)
    return estimate


def compute_penalty_auc(result, truth):
    """Return the AUC of the first penalty for detecting the top decile of the blurred average's errors."""
    errors = np.abs(gaussian_filter(result.average, 1) - truth)
    worst = errors > np.quantile(errors, 0.9)
    u_statistic = mannwhitneyu(result.first_penalty[worst], result.first_penalty[~worst]).statistic
    return float(u_statistic / worst.sum() / (~worst).sum())


def run_ct_experiment(truth):
    noise = samples.fbp_noise(len(truth), 5)
    frames = truth + noise * np.sqrt(464.15 / np.mean(noise.mean(axis=0) ** 2))
    results = {name: restore_repeats(frames, **options) for name, options in METHODS.items()}
    published = dict(zip(METHODS, ("", "8.75", "", ""), strict=True))
    tuned_mi = min(
        compute_mse(restore_repeats(frames, prior="smooth", smoothness=s, mi_weight=w, window=n).image, truth)
        for s, w, n in product((1.5, 3, 10, 30), (4, 10, 30), (7, 15))
    )
    average = frames.mean(axis=0)
    tuned_sobel = min(
        compute_mse(restore_with_sobel_edges(average, threshold, s), truth)
        for threshold, s in product((8, 12, 16, 24, 32), (3, 10, 30))
    )
    rows = [
        ("Average", "464.15", compute_mse(average, truth)),
        *((name, published[name], compute_mse(result.image, truth)) for name, result in results.items()),
        ("Algorithm 1, the best of 24 settings against the truth", "", tuned_mi),
        ("Eq. 18 with a 7x7 Sobel detector, the best of 15 settings", "10.68", tuned_sobel),
        ("The default: the patch prior", "", compute_mse(restore_repeats(frames).image, truth)),
    ]
    print_titled_table(
        "CT: the Herman head, five FBP noise fields", ("Mean squared error", "Paper", "Ours"), rows
    )
    print(f"\nAUC of the first penalty map: {compute_penalty_auc(results[list(METHODS)[1]], truth):.2f}")


def run_ultrasound_experiment():
    sample = samples.ultrasound(frames=3)
    average, rows = sample.data.mean(axis=0), []
    thirds = np.array_split(np.arange(len(average)), 3)
    for name, options in METHODS.items():
        image = restore_repeats(sample.data, **options).image
        rows.append(
            (name, *(compute_gain_db(image[third], average[third], sample.truth[third]) for third in thirds))
        )
    print_titled_table(
        "Ultrasound: three simulated frames", ("Gain over the average, dB", "Near", "Middle", "Far"), rows
    )


def run_real_pair_experiment(data_directory):
    rows = []
    for name, frames, truth in load_cases(data_directory, 2):
        images = (restore_repeats(frames, **options).image for options in METHODS.values())
        rows.append((name, *(compute_gain_db(image, frames.mean(axis=0), truth) for image in images)))
    rows.append(("Mean", *np.mean([row[1:] for row in rows], axis=0)))
    print_titled_table("Real pairs of frames", ("Gain over the average, dB", *METHODS), rows)


def measure_gains(name, snr_db):
    """Return each solver's gain with known sigma, then annealing's with fitted mu, Table 1 and blind."""
    sigma2, mu, gamma, _, _ = TABLE_1[0]
    truth = load_photograph(name)
    noisy, sigma = degrade_image(truth, snr_db)
    results = [restore_image(noisy, prior="lines", solver=s, noise=sigma) for s in ("soft", "gnc", "anneal")]
    for options in ({"mu": results[-1].levels[0].fitted_mu}, {"mu": mu * sigma2 / sigma**2, "gamma": gamma}):
        results.append(restore_image(noisy, prior="lines", solver="anneal", noise=sigma, **options))
    results.append(restore_image(noisy, prior="lines", solver="anneal"))
    return [compute_gain_db(result.image, noisy, truth) for result in results]


def run_photograph_experiment():
    noisy, clean = (np.array([measure_gains(name, snr_db) for name in PHOTOGRAPHS]) for snr_db in (5.75, 30))
    names = ["`soft`", "`gnc`", "`anneal`"] + [
        f"`anneal`, {variant}"
        for variant in ("with `mu` as fitted", "with Table 1's parameters", "with estimated sigma")
    ]
    measured = zip(names, noisy.mean(0), noisy.min(0), clean.mean(0), clean.min(0), strict=True)
    header = ("Gain, dB", "SNR 5.75 dB: mean", "minimum", "SNR 30 dB: mean", "minimum")
    print_titled_table(
        "Photographs with white noise", header, [("The paper's two images", 2.37, 2.07, "", ""), *measured]
    )


def run_level_experiment():
    """Reproduce Table 1 on an image scaled to the paper's noise variance."""
    truth = load_photograph("coins")
    truth *= (TABLE_1[0][0] * 10 ** (TABLE_1[0][3] / 10)) ** 0.5 / truth.std()
    noisy, sigma = degrade_image(truth, TABLE_1[0][3])
    result, rows = restore_image(noisy, prior="lines", solver="anneal", noise=sigma), []
    for level, (clean,), published in zip(
        result.levels, pyramid.build_levels(truth[None], [(1, 2, 2)] * 4), TABLE_1, strict=True
    ):
        snrs = [
            10 * np.log10(clean.var() / compute_mse(image, clean))
            for image in (level.degraded, level.restored)
        ]
        measured = (level.sigma2, level.mu, level.gamma, *snrs)
        rows.append(
            (str(len(clean)), *(f"{a:.3g} ({b:g})" for a, b in zip(measured, published, strict=True)))
        )
    print_titled_table(
        "Each level, ours (and the paper's)",
        ("Size", "sigma²", "mu", "gamma", "SNR before", "SNR after"),
        rows,
    )

    fitted, estimate = [], pyramid.expand_level(result.levels[1].restored[None], (1, 2, 2), (1, *noisy.shape))
    for _ in range(3):
        scales, rng = np.full(estimate.shape, sigma, np.float32), np.random.default_rng(0)
        observed = noisy[None].astype(np.float32)
        sites = pseudolikelihood.SiteSample.from_field(
            estimate, observed, scales, scales > 0, (0, 1, 1), 2000, rng
        )
        mu, gamma, sigma2 = pseudolikelihood.fit_parameters(sites, 1.0, ExecutionContext())
        fitted.append(f"({mu / sigma**2:.3g}, {gamma:.3g}, {sigma2 * sigma**2:.3g})")
        if min(mu, gamma, sigma2) <= 0:
            break
        options = {"mu": mu / sigma**2, "gamma": gamma, "noise": sigma * sigma2**0.5}
        estimate = restore_image(noisy, prior="lines", solver="anneal", **options).image[None]
    print(f"\n(mu, gamma, sigma²) fitted to the estimate alternately, as published: {', '.join(fitted)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        help="a directory with phantoms/herman_head.npz (truth) and cases/*.npz (frames, truth)",
    )
    data_directory = parser.parse_args().data
    if data_directory:
        run_ct_experiment(np.load(data_directory / "phantoms" / "herman_head.npz")["truth"])
        run_real_pair_experiment(data_directory / "cases")
    else:
        print("Without --data, the Herman head and the real pairs are skipped.")
    run_ultrasound_experiment()
    run_photograph_experiment()
    run_level_experiment()
