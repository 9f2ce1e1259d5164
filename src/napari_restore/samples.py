"""Simulated noisy images with their ground truth. They are deterministic for a given `seed`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, gaussian_filter1d

type Plane = NDArray[np.float64]

_PAPER_SNR_DB = 5.75  # signal variance over noise variance in the MRF paper's experiments


@dataclass(frozen=True)
class Sample:
    name: str
    data: NDArray[Any]
    truth: NDArray[np.float32]  # the expected value of a frame: the shape of `data` without R
    axes: str  # of `data`
    spacing: tuple[float, ...]  # the pixel size along Y and X
    unit: str  # of `spacing`


def fluorescence(*, frames: int = 4, size: int = 512, seed: int = 0) -> Sample:
    """Simulate (`frames`, `size`, `size`) uint16 camera repeats of cells, with Poisson and read noise."""
    gain, offset, read_noise = 4.0, 100.0, 3.0
    rng = np.random.default_rng(seed)
    photons = 0.5 + 14 * _generate_cells(size, rng)
    counts = gain * rng.poisson(photons, (frames, size, size))
    counts = counts + rng.normal(offset, read_noise, counts.shape)
    truth = (gain * photons + offset).astype(np.float32)
    return Sample("Fluorescence repeats", counts.round().astype(np.uint16), truth, "RYX", (0.13, 0.13), "µm")


def ultrasound(*, frames: int = 6, size: int = 384, seed: int = 0) -> Sample:
    """Simulate (`frames`, `size`, `size`) log-compressed B-mode frames with depth-dependent speckle."""
    gray_per_db, tissue_gray = 3.0, 130.0
    rng = np.random.default_rng(seed)
    depth = np.linspace(0, 1, size)[:, None]
    echo_db = _generate_tissue_db(size, rng)
    # The beam widens with depth, and the number of compounded looks decreases from 4 to 1.
    widths, looks = 0.6 + 1.6 * depth[:, 0], 0.25 ** (depth * np.arange(4)[:, None, None] * 1.5)
    looks /= looks.sum(axis=0)
    # Speckle is the power of a complex Gaussian field, blurred by the pulse along Y and the beam along X.
    fields = gaussian_filter1d(rng.standard_normal((frames, 4, 2, size, size), np.float32), 0.6, axis=-2)
    for row, width in enumerate(widths):
        fields[..., row, :] = gaussian_filter1d(fields[..., row, :], width, axis=-1, mode="wrap")
    speckle_db = 10 * np.log10((looks * (fields**2).sum(axis=2)).sum(axis=1))
    # Time gain compensation: equalize the mean intensity over depth.
    speckle_db -= gaussian_filter1d(speckle_db.mean(axis=(0, 2)), size / 64, mode="nearest")[:, None]
    truth = (tissue_gray + gray_per_db * echo_db).astype(np.float32)
    data = (truth + gray_per_db * speckle_db).astype(np.float32)
    return Sample("Ultrasound frames", data, truth, "RYX", (0.2, 0.2), "mm")


def ct(*, frames: int = 5, size: int = 256, seed: int = 0) -> Sample:
    """Simulate (`frames`, `size`, `size`) low-dose CT scans of a head phantom, in Hounsfield units."""
    sigma_hu = 30.0
    truth = _generate_head_hu(size).astype(np.float32)
    data = truth + np.float32(sigma_hu) * fbp_noise(size, frames, seed=seed)
    return Sample("CT reconstructions", data, truth, "RYX", (220 / size, 220 / size), "mm")


def degraded(*, size: int = 384, seed: int = 0) -> Sample:
    """Simulate a (`size`, `size`) dead-leaves image with white Gaussian noise at the MRF paper's SNR."""
    rng = np.random.default_rng(seed)
    truth = _generate_discs(size, rng).astype(np.float32)
    sigma = truth.std() / 10 ** (_PAPER_SNR_DB / 20)
    data = (truth + rng.normal(0, sigma, truth.shape)).astype(np.float32)
    return Sample("Degraded image", data, truth, "YX", (1.0, 1.0), "pixel")


def fbp_noise(size: int, count: int = 1, *, angles: int = 180, seed: int = 0) -> NDArray[np.float32]:
    """Simulate (`count`, `size`, `size`) CT noise with a mean square of 1.

    Each field is the filtered backprojection of white noise on a detector that spans the image's diagonal.
    """
    from skimage.transform import iradon  # slow to import, and only CT needs it

    sinograms = np.random.default_rng(seed).standard_normal((count, int(size * 2**0.5) + 3, angles))
    fields = np.array([iradon(sinogram, output_size=size, circle=False) for sinogram in sinograms])  # type: ignore[no-untyped-call]
    return np.asarray(fields / np.sqrt(np.mean(fields**2)), np.float32)


def _draw_ellipse(size: int, y: float, x: float, height: float, width: float, degrees: float = 0) -> Plane:
    """Return an antialiased mask of an ellipse. Image coordinates run from -1 to 1."""
    rows, columns = np.linspace(-1, 1, size)[:, None] - y, np.linspace(-1, 1, size) - x
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    radius = np.hypot((cos * rows + sin * columns) / height, (cos * columns - sin * rows) / width)
    return np.asarray(np.clip(0.5 + (1 - radius) * min(height, width) * size / 2, 0, 1))


def _generate_texture(size: int, sigma: float, rng: np.random.Generator) -> Plane:
    """Return a smooth Gaussian random field of unit variance."""
    field = gaussian_filter(rng.standard_normal((size, size)), sigma, mode="wrap")
    return np.asarray(field / field.std())


def _draw_points(size: int, y: Plane, x: Plane, sigma: float) -> Plane:
    """Return Gaussian spots, each of sum 1. Image coordinates run from -1 to 1."""
    counts, _, _ = np.histogram2d(y.ravel(), x.ravel(), size, [(-1, 1), (-1, 1)])
    return np.asarray(gaussian_filter(counts, sigma))


def _generate_cells(size: int, rng: np.random.Generator) -> Plane:
    """Return cells with a nucleus, filaments and vesicles, with intensities from 0 to about 2."""
    scene, chromatin = np.zeros((size, size)), _generate_texture(size, 2.5, rng)
    for y, x, radius in ((-0.48, -0.42, 0.62), (0.05, 0.5, 0.66), (0.58, -0.36, 0.58)):
        tilt = rng.uniform(0, 180)
        nucleus = gaussian_filter(_draw_ellipse(size, y, x, 0.19, 0.14, tilt), 1.2)
        # Filaments are smoothed random walks from the cell's center.
        count, steps = max(8, size // 9), size
        curvature = gaussian_filter1d(
            rng.normal(0, 0.5 / steps**0.5, (count, steps)).cumsum(axis=1), steps / 20
        )
        heading = rng.uniform(0, 2 * np.pi, (count, 1)) + 2.5 * curvature
        stride = radius * rng.uniform(0.55, 1, (count, 1)) / steps
        path_y, path_x = ((stride * function(heading)).cumsum(axis=1) for function in (np.sin, np.cos))
        filaments = 0.55 * _draw_points(size, y + path_y, x + path_x, 1.1)
        cytoplasm = 0.2 * np.tanh(8 * gaussian_filter(filaments, size / 45))
        spot_y, spot_x = rng.normal((y, x), radius / 2.6, (count // 2, 2)).T
        vesicles = 14 * _draw_points(size, spot_y, spot_x, 1.6)
        scene += (1 - nucleus) * (np.tanh(filaments) + cytoplasm + vesicles)
        nucleolus = _draw_ellipse(size, y + 0.04, x - 0.03, 0.04, 0.035)
        scene += nucleus * (1.1 + 0.16 * chromatin - 0.6 * nucleolus)
    return scene.clip(0)


def _generate_tissue_db(size: int, rng: np.random.Generator) -> Plane:
    """Return the echogenicity of skin, fat, cysts, nodules and a vessel, in dB relative to bulk tissue."""
    echo = 0.8 * _generate_texture(size, size / 20, rng)
    rows, columns = np.linspace(-1, 1, size)[:, None], np.linspace(-1, 1, size)
    for y, thickness, strength in ((-0.95, 0.04, 12), (-0.84, 0.05, -7), (-0.73, 0.015, 13)):
        echo += strength * np.exp(-(((rows - y - 0.02 * np.sin(3 * columns + 9 * y)) / thickness) ** 2))
    for y in (-0.45, 0.25, 0.7):
        for x, radius, strength in ((-0.62, 0.16, -20), (-0.2, 0.09, -12), (0.15, 0.04, 14), (0.58, 0.15, 7)):
            echo += strength * _draw_ellipse(size, y, x, radius, radius)
    wall, lumen = _draw_ellipse(size, -0.1, 0, 0.095, 0.85, 5), _draw_ellipse(size, -0.1, 0, 0.065, 0.8, 5)
    echo += 10 * wall - 26 * lumen
    return np.asarray(gaussian_filter(echo, 1.0))


def _generate_head_hu(size: int) -> Plane:
    head = np.full((size, size), -1000.0)
    # Each ellipse overwrites the previous ones: (Hounsfield units, y, x, height, width, tilt).
    for hounsfield, *shape in (
        (30, 0, 0, 0.94, 0.76, 0),  # scalp
        (900, 0, 0, 0.9, 0.72, 0),  # skull
        (8, 0.005, 0, 0.84, 0.67, 0),  # fluid around the brain
        (45, 0.005, 0, 0.815, 0.645, 0),  # grey matter
        (27, 0.02, -0.27, 0.6, 0.24, 3),  # white matter
        (27, 0.02, 0.27, 0.6, 0.24, -3),
        (4, -0.2, -0.11, 0.22, 0.06, 16),  # ventricles
        (4, -0.2, 0.11, 0.22, 0.06, -16),
        (4, 0.3, -0.18, 0.17, 0.045, -25),
        (4, 0.3, 0.18, 0.17, 0.045, 25),
        (75, -0.66, 0, 0.16, 0.012, 0),  # falx
        (75, 0.64, 0, 0.18, 0.012, 0),
        (80, 0.05, 0.42, 0.11, 0.075, 20),  # hemorrhage
        (12, -0.42, -0.33, 0.06, 0.06, 0),  # an infarct
        (150, 0.14, 0, 0.018, 0.018, 0),  # the pineal gland
    ):
        head += (hounsfield - head) * _draw_ellipse(size, *shape)
    return head


def _generate_discs(size: int, rng: np.random.Generator) -> Plane:
    """Return shaded, occluding discs of decreasing size, whose edge statistics resemble a photograph's."""
    image = np.full((size, size), 128.0)
    rows, columns = np.linspace(-1, 1, size)[:, None], np.linspace(-1, 1, size)
    for radius in np.geomspace(0.6, 0.03, 70):
        y, x = rng.uniform(-1, 1, 2)
        shade = rng.uniform(45, 210) - 20 * (rows - y + columns - x) / radius
        image += (shade - image) * _draw_ellipse(size, y, x, radius, radius)
    return image
