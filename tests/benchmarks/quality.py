"""The gain on a directory of cases, and the effect of the residual constraint: tables of docs/benchmarks.md.

Run it as `python tests/benchmarks/quality.py CASES`. Each case is an .npz file with `frames` and `truth`.
A peers.json among them, {case: {frames: {peer: gain in dB}}}, adds the peers' means.
"""

import argparse
import json
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from skimage import color, data

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from real_cases import compute_gain_over_average, load_cases, print_table

from napari_restore import estimate_noise, restore_image, restore_repeats

COUNTS = (1, 2, 4)
PEERS = ("bm3d_informed", "tv_tuned", "bm3d", "nl_means")
PHOTOGRAPHS, SIGMA = ("camera", "astronaut", "coins", "moon", "chelsea", "coffee", "brick", "text"), 25


def measure_gain(frames, truth, **options):
    result = restore_image(frames[0]) if len(frames) == 1 else restore_repeats(frames, **options)
    return compute_gain_over_average(result.image, frames, truth)


def tabulate_gains(directory):
    """The gain of the strongest peer is in parentheses."""
    peers = json.loads(path.read_text()) if (path := directory / "peers.json").exists() else {}
    gains = {
        count: {name: measure_gain(*case) for name, *case in load_cases(directory, count)} for count in COUNTS
    }

    def format_cell(name, count):
        peer_gains = peers.get(name, {}).get(str(count))
        suffix = f" ({peer_gains[PEERS[0]]:.2f})" if peer_gains else ""
        return f"{gains[count][name]:.2f}{suffix}" if name in gains[count] else ""

    yield "Gain, dB", *(f"{count} frame{'s' * (count > 1)}" for count in COUNTS)
    for name in gains[1]:
        yield name, *(format_cell(name, count) for count in COUNTS)
    yield (
        "**Mean**",
        *(
            f"**{np.mean(list(case_gains.values())):.2f}**" if case_gains else ""
            for case_gains in gains.values()
        ),
    )
    for peer in PEERS if peers else ():
        means = (np.mean([peers[name][str(count)][peer] for name in gains[count]]) for count in COUNTS)
        yield f"Mean of `{peer}`", *means


def tabulate_mi_term(directory):
    yield "Mean gain, dB", "Measured noise", 'with `mi="off"`', "Sigma doubled", 'with `mi="off"`'
    for count in COUNTS[1:]:
        rows = []
        for _, frames, truth in load_cases(directory, count):
            model = estimate_noise(frames, axes="RYX")
            models, forms = (model, model.scaled(2)), ("gaussian", "off")
            rows.append(
                [measure_gain(frames, truth, noise=noise, mi=form) for noise in models for form in forms]
            )
        if rows:
            yield f"{count} frames", *np.mean(rows, axis=0)


def tabulate_photographs():
    """BM3D is given sigma, whereas napari-restore estimates it."""
    rng, rows = np.random.default_rng(0), {"ours": [], "BM3D": []}
    for name in PHOTOGRAPHS:
        image = getattr(data, name)()
        truth = 255 * color.rgb2gray(image) if image.ndim == 3 else image.astype(float)
        frames = rng.normal(truth, SIGMA, (1, *truth.shape))
        rows["ours"].append(measure_gain(frames, truth))
        if find_spec("bm3d"):
            rows["BM3D"].append(
                compute_gain_over_average(import_module("bm3d").bm3d(frames[0], SIGMA), frames, truth)
            )
    yield "Gain, dB", *PHOTOGRAPHS, "Mean"
    yield from ((name, *row, np.mean(row)) for name, row in rows.items() if row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    directory = parser.parse_args().cases
    for table in (tabulate_gains(directory), tabulate_mi_term(directory), tabulate_photographs()):
        print_table(table)
