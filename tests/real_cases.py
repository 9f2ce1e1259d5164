"""A directory of acquisitions with a known truth, and the benchmarks' tables.

Each case is an .npz file with `frames` (repeats, Y, X) and `truth` (Y, X).
"""

import numpy as np
import paper_scenes
from scipy.ndimage import gaussian_filter


def load_cases(directory, frame_count):
    """Yield name, frames and truth. The truth is matched to the frames' mean intensity, as samples bleach."""
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as stored:
            frames, truth = stored["frames"][:frame_count].astype(float), stored["truth"].astype(float)
        if len(frames) == frame_count:
            smooth = (gaussian_filter(image, 2).ravel() for image in (truth, frames.mean(axis=0)))
            yield path.stem, frames, np.polyval(np.polyfit(*smooth, 1), truth)


def compute_gain_over_average(restored, frames, truth):
    """Return the reduction of the mean squared error relative to the plain average, in dB."""
    return paper_scenes.compute_gain_db(restored, np.mean(frames, 0, float), truth)


def print_table(rows):
    """Print a Markdown table whose header is the first row."""
    print()
    for row_index, cells in enumerate(rows):
        print(
            "|",
            " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells),
            "|",
            flush=True,
        )
        if row_index == 0:
            print("|---" * len(cells) + "|")
