"""Print the tables of docs/noise.md: the accuracy of both noise estimators.

Run it as `python tests/benchmarks/noise_accuracy.py [CASES]`.
CASES is a directory of .npz files, each with real `frames` of one scene.
"""

import sys
from pathlib import Path

import numpy as np
from skimage import data

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from noise.simulated import (
    NOISE_SIMULATORS,
    compute_lowpass_ratio,
    compute_sigma_ratios,
    estimate_test_noise,
    generate_cells,
    generate_correlated_noise,
    simulate_frames,
)
from real_cases import print_table

PHOTOGRAPHS = ("camera", "coins", "moon", "page", "text", "brick", "grass", "gravel")


def format_range(values):
    return f"{np.min(values):.2f} to {np.max(values):.2f}"


def score_simulated_noise(kind):
    scenes = [generate_cells(384, seed) for seed in range(3)] + [data.camera() / 255, data.coins() / 255]
    simulations = [simulate_frames(kind, scene, 4, seed) for seed, scene in enumerate(scenes)]
    row = [kind]
    for count in (2, 1):
        runs = [(estimate_test_noise(frames[:count]), frames, truth) for frames, truth in simulations]
        row += [
            format_range([ratio(*run) for run in runs])
            for ratio in (compute_sigma_ratios, compute_lowpass_ratio)
        ]
    return row


def score_photographs(sigma):
    rng = np.random.default_rng(0)
    scenes = [getattr(data, name)() for name in PHOTOGRAPHS]
    return [
        str(sigma),
        *(
            f"{estimate_test_noise([s + sigma * generate_correlated_noise(rng, s.shape)]).sigma:.1f}"
            for s in scenes
        ),
    ]


def score_real_case(path):
    with np.load(path) as case:
        frames = case["frames"]
    row = [path.stem]
    for noise in (estimate_test_noise(frames), estimate_test_noise(frames[:1])) if len(frames) > 1 else ():
        row += [f"{noise.sigma:.3g}", "{1:.2f}, {2:.2f}".format(*noise.neighbour_correlations)]
    return row


if __name__ == "__main__":
    columns = ["2 frames: sigma", "low-pass fraction", "1 frame: sigma", "low-pass fraction"]
    print_table([["Noise", *columns], *map(score_simulated_noise, NOISE_SIMULATORS)])
    print_table([["Sigma added", *PHOTOGRAPHS], *map(score_photographs, (1, 2, 8, 25))])
    if len(sys.argv) > 1:
        rows = map(score_real_case, sorted(Path(sys.argv[1]).glob("*.npz")))
        columns = ["Repeats: sigma", "correlation Y, X", "1 frame: sigma", "correlation Y, X"]
        print_table([["Case", *columns], *(row for row in rows if len(row) > 1)])
