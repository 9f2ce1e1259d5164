"""Peak memory and time of the command on a result that is larger than the memory it may use.

    python tests/benchmarks/streaming.py --gigabytes 4

It writes one large plane and many small ones to OME-Zarr and to TIFF, and fails above the memory limit.
The temporary directory needs about 1.5 times the result's size.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from math import isqrt
from pathlib import Path

import numpy as np
import tifffile

from napari_restore.io import read
from napari_restore.samples import fluorescence

MAX_PEAK_GIGABYTES = 1.5
NOISE_SIGMA = 20
TRUTH = fluorescence().truth
SAMPLE_SIZE = len(TRUTH)


def write_input(path, shape, compression):
    """Write the tiled sample with independent noise as a uint16 TIFF, one band at a time."""
    rng = np.random.default_rng(0)
    band = np.tile(TRUTH[: shape[-2]], (1, shape[-1] // SAMPLE_SIZE + 1))[:, : shape[-1]]

    def generate_tiles():
        for _ in range(np.prod(shape[:-1]) // len(band)):
            noisy = (
                (band + NOISE_SIGMA * rng.standard_normal(band.shape, np.float32))
                .clip(0)
                .round()
                .astype("u2")
            )
            yield from np.split(noisy, max(1, shape[-1] // SAMPLE_SIZE), axis=1) if compression else noisy

    if compression:
        layout = {"compression": compression, "tile": band[:, :SAMPLE_SIZE].shape}
        tifffile.imwrite(path, generate_tiles(), shape=shape, dtype="u2", bigtiff=True, **layout)
        return
    offset, _ = tifffile.imwrite(path, shape=shape, dtype="u2", bigtiff=True, returnoffset=True)
    with path.open("r+b") as file:
        file.seek(offset)
        file.writelines(generate_tiles())


def measure_command(*arguments):
    """Run the command in a subprocess, and return its peak resident memory in GB and its seconds."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "napari_restore", *map(str, arguments), "--quiet"])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit("The command failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, time.perf_counter() - start


def compute_last_corner_gain_db(path):
    """Return the gain in the last region written, which verifies that the output is complete."""
    data = read(path, load=False).data
    corner = data[-1] if data.ndim > 2 else data[-SAMPLE_SIZE:, -SAMPLE_SIZE:]
    return 10 * np.log10(NOISE_SIGMA**2 / np.mean((corner - TRUTH[: len(corner), : len(corner)]) ** 2))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gigabytes", type=float, default=0.4, help="size of the float32 result")
    parser.add_argument("--layouts", nargs="+", default=["plane", "planes"], choices=["plane", "planes"])
    parser.add_argument("--extensions", nargs="+", default=[".ome.zarr", ".ome.tif"])
    parser.add_argument("--plane-size", type=int, default=SAMPLE_SIZE, choices=[64, 128, 256, SAMPLE_SIZE])
    parser.add_argument("--compression", help="of the input, such as zlib")
    parser.add_argument("--directory", help="the parent of the temporary directory")
    arguments, command_options = parser.parse_known_args()  # unknown flags go to the command
    pixel_count, plane_size = int(arguments.gigabytes * 1e9 / 4), arguments.plane_size
    size = -(-isqrt(pixel_count) // SAMPLE_SIZE) * SAMPLE_SIZE
    shapes = {"plane": (size, size), "planes": (-(-pixel_count // plane_size**2), plane_size, plane_size)}
    print("| Shape | Output | Result, GB | Peak memory, GB | Seconds | Gain, dB |\n" + "|---" * 6 + "|")
    peaks = []
    with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
        for shape in map(shapes.get, arguments.layouts):
            source = Path(directory, "input.tif")
            write_input(source, shape, arguments.compression)
            for extension in arguments.extensions:
                output_path = Path(directory, "out", "result" + extension)
                peak, seconds = measure_command("image", source, "-o", output_path, *command_options)
                peaks.append(peak)
                print(
                    f"| {' x '.join(map(str, shape))} | {extension} | {4 * np.prod(shape) / 1e9:.2f} | "
                    f"{peak:.2f} | {seconds:.0f} | {compute_last_corner_gain_db(output_path):.1f} |",
                    flush=True,
                )
                shutil.rmtree(output_path.parent)
    if max(peaks) >= MAX_PEAK_GIGABYTES:
        sys.exit(f"The peak is above {MAX_PEAK_GIGABYTES} GB.")


if __name__ == "__main__":
    main()
