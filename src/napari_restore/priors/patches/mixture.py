"""A Gaussian mixture over whitened patches of P pixels, fitted to the noisy image by hard EM."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from ...core.execution import ExecutionContext
from ...core.geometry import Volume
from ...numerics.simd import LANES
from . import kernels
from .kernels import Indices
from .layout import NoiseRoots, Patch, PatchBlock, compute_offsets

_SAMPLE_PATCH_COUNT, _MAX_COMPONENT_COUNT = 12_000, 17  # larger values gain under 0.05 dB
_VOXELS_PER_COMPONENT = 2000
_KMEANS_ITERATIONS = 3
# Sampling and model errors can raise the total variance along a direction by this fraction of the noise
# variance. One component may explain at most _MAX_EXCESS_FRACTION of the remaining excess.
_VARIANCE_TOLERANCE, _MAX_EXCESS_FRACTION = 0.15, 0.5
_MIN_PATCH_COUNT = 24  # per component
# Multiplies the Marchenko-Pastur edge, because hard EM also clusters noise and the noise model is inexact.
_EDGE_FACTOR, _EDGE_COLOR_SLOPE = 1.35, 0.3
# A patch whose squared Mahalanobis distance exceeds this multiple of P is an outlier. Its noise estimate is
# scaled down in proportion, which preserves structures that are too rare to have a component.
_MAX_DISTANCE_RATIO = 2.0
# Generic components for rare structures: (correlation length in pixels, energy in noise variances).
_MATERN_PARAMETERS = ((2.1, 40), (1.7, 200), (1.25, 1500))
_MATERN_WEIGHT = 0.003  # mixture weight of each


@dataclass(frozen=True)
class Component:
    """A zero-mean Gaussian with covariance `I + directions @ diag(signal) @ directions.T`."""

    directions: Volume  # (P, rank) eigenvectors, in order of decreasing signal
    signal: Volume  # (rank,) signal variances, in noise variances
    weight: float  # mixture weight

    @classmethod
    def fit(cls, patches: Volume, weight: float, edge_factor: float) -> Component:
        """Fit a spiked covariance model to (N, P) patches with unit noise variance.

        Eigenvalues above `edge_factor` times the Marchenko-Pastur edge are retained and debiased.
        """
        patch_count, size = patches.shape
        eigenvalues, directions = np.linalg.eigh(patches.T @ patches / np.float32(patch_count))
        ratio = size / patch_count
        rank = int(np.count_nonzero(eigenvalues > edge_factor * (1 + ratio**0.5) ** 2))
        eigenvalues, directions = eigenvalues[::-1][:rank].astype(np.float64), directions[:, ::-1][:, :rank]
        # A spike s has the sample eigenvalue (1 + s)(1 + ratio / s), and its eigenvector is partly noise.
        excess = eigenvalues - 1 - ratio
        spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * ratio, 0))) / 2
        signal = spike * np.maximum(1 - ratio / spike**2, 0) / (1 + ratio / spike)
        return cls(directions, signal.astype(np.float32), weight)

    def clamp_signal(self, total_covariance: Volume) -> Component:
        """Limit the signal along each direction by the excess variance of the (P, P) `total_covariance`.

        Clusters of pure noise have spurious excess variance, but their union does not.
        """
        total_variance = np.einsum("ij,ij->j", total_covariance @ self.directions, self.directions)
        excess = np.maximum(total_variance - 1 - _VARIANCE_TOLERANCE, 0)
        signal = np.minimum(self.signal, excess * np.float32(_MAX_EXCESS_FRACTION / self.weight))
        order = np.argsort(-signal, kind="stable")
        return Component(self.directions[:, order], signal[order], self.weight)

    @classmethod
    def from_matern(
        cls, patch: Patch, whitening: NDArray[np.float64], length: float, energy: float
    ) -> Component:
        """Return an isotropic Matern 3/2 field with `length` in pixels and `energy` in noise variances."""
        coordinates = np.indices(patch.shape).reshape(3, -1)
        distance = np.linalg.norm(coordinates[:, :, None] - coordinates[:, None, :], axis=0) / length
        eigenvalues, directions = np.linalg.eigh(
            whitening.T @ ((1 + distance) * np.exp(-distance)) @ whitening
        )
        signal = np.maximum(eigenvalues[::-1], 0) * energy / max(eigenvalues.sum(), 1e-9)
        return cls(directions[:, ::-1].astype(np.float32), signal.astype(np.float32), _MATERN_WEIGHT)


@dataclass(frozen=True)
class Classifier:
    """A maximum a posteriori classifier that approximates each of K components by `LANES` directions.

    Attributes
    ----------
    axes : (P, S * LANES) array
        The leading directions. S is K rounded up to an even number.
    gains : (S, LANES) array
        The residual precision, which all other directions share, minus the precision along each axis.
    terms : (2, K) array
        The residual precision, and the log determinant minus twice the log weight.
    """

    axes: Volume
    gains: Volume
    terms: Volume

    @classmethod
    def from_components(cls, components: list[Component]) -> Classifier:
        size, slot_count = len(components[0].directions), len(components) + len(components) % 2
        axes = np.zeros((size, slot_count, LANES), np.float32)
        signal = np.zeros((slot_count, LANES), np.float32)
        residual_variance = np.ones(slot_count, np.float32)
        for k, component in enumerate(components):
            rank = min(LANES, len(component.signal))
            axes[:, k, :rank], signal[k, :rank] = component.directions[:, :rank], component.signal[:rank]
            residual_variance[k] += component.signal[LANES:].sum() / max(1, size - LANES)
        log_determinant = np.log1p(signal).sum(1) + (size - LANES) * np.log(residual_variance)
        terms = np.stack([1 / residual_variance, log_determinant])[:, : len(components)].copy()
        terms[1] -= 2 * np.log([component.weight for component in components])
        gains = np.asarray(1 / residual_variance[:, None] - 1 / (1 + signal), np.float32)
        return cls(axes.reshape(size, -1), gains, terms)

    def __call__(self, patches: Volume) -> tuple[Indices, Volume]:
        """Return the (N,) labels and squared Mahalanobis distances of N whitened, column-padded patches."""
        labels = np.empty(len(patches), np.intp)
        squared_distances = np.empty(len(patches), np.float32)
        kernels.classify(patches, self.axes, self.gains, self.terms, labels, squared_distances)
        return labels, squared_distances


@dataclass(frozen=True)
class Mixture:
    """The Wiener filters of a fitted mixture. See `kernels` for the array shapes."""

    whitening: Volume  # also removes the patch mean, which the coarser level restores
    classifier: Classifier
    noise_filters: Volume  # per component, maps a whitened patch to its noise estimate
    weights: Volume  # per component, the aggregation weight, which decreases with the noise gain

    def filter_block(self, block: PatchBlock) -> None:
        """Add the Wiener estimate of each patch under its most probable component to `block.sums`."""
        image, variance = block.arrays
        patch, row_offsets, corners = block.patch, block.row_offsets, _select_corners(block)
        patches = kernels.whitened(image, variance, corners, row_offsets, patch.row_length, self.whitening)
        labels, squared_distances = self.classifier(patches)
        labels, squared_distances = labels[: len(corners)], squared_distances[: len(corners)]
        max_distance = np.float32(_MAX_DISTANCE_RATIO * patch.size)
        sigmas = np.sqrt(variance[corners])
        noise_scales = np.asarray(
            sigmas * max_distance / np.maximum(squared_distances, max_distance), np.float32
        )
        order = np.argsort(labels.astype(np.uint8), kind="stable")
        kernels.filter_by_component(
            image, patches, corners, noise_scales, order, np.bincount(labels), self.noise_filters,
            self.weights, row_offsets, patch.row_length, patch.window, block.sums,
        )  # fmt: skip


def fit_mixture(
    images: Sequence[tuple[Volume, Volume]],
    patch: Patch,
    roots: NoiseRoots,
    noise_color: float,
    iteration_count: int,
    rng: np.random.Generator,
    context: ExecutionContext,
) -> Mixture:
    """Fit a mixture by hard EM, and append the generic Matern components.

    Parameters
    ----------
    images : sequence of pairs of (Z, Y, X) arrays
        Each image and its noise variance, in normalized units.
    noise_color : float
        From 0 for white noise to 1 for strongly correlated noise.
    """
    constant_direction = roots.whitening.sum(0) / np.linalg.norm(roots.whitening.sum(0))
    # Maps a constant patch to 0.
    whitening = roots.whitening - np.outer(roots.whitening @ constant_direction, constant_direction)
    patches = _sample_patches(images, patch, patch.pad_columns(whitening), rng)
    voxel_count = sum(image.size for image, _ in images)
    component_count = int(np.clip(voxel_count // _VOXELS_PER_COMPONENT, 4, _MAX_COMPONENT_COUNT))
    edge_factor = _EDGE_FACTOR + _EDGE_COLOR_SLOPE * noise_color
    components = _run_hard_em(patches, patch.size, component_count, edge_factor, iteration_count, context)
    total_covariance = patches[:, : patch.size].T @ patches[:, : patch.size] / np.float32(len(patches))
    components = [component.clamp_signal(total_covariance) for component in components]
    components += [
        Component.from_matern(patch, whitening, length, energy) for length, energy in _MATERN_PARAMETERS
    ]
    wiener_gains = [component.signal / (1 + component.signal) for component in components]
    filters = [
        roots.coloring - component.directions * gain @ (component.directions.T @ roots.coloring)
        for component, gain in zip(components, wiener_gains, strict=True)
    ]
    weights = np.array([1 / (1 + gain @ gain) for gain in wiener_gains], np.float32)
    classifier = Classifier.from_components(components)
    return Mixture(patch.pad_columns(whitening), classifier, patch.pad_columns(np.array(filters)), weights)


def _sample_patches(
    images: Sequence[tuple[Volume, Volume]], patch: Patch, whitening: Volume, rng: np.random.Generator
) -> Volume:
    """Return randomly sampled whitened patches, repeated up to a multiple of `GROUP_SIZE`."""
    voxel_count = sum(image.size for image, _ in images)
    batches = []
    for image, variance in images:
        corner_shape = [n - side + 1 for n, side in zip(image.shape, patch.shape, strict=True)]
        if min(corner_shape) < 1:
            continue
        patch_count = min(prod(corner_shape), -(-_SAMPLE_PATCH_COUNT * image.size // voxel_count))
        flat_indices = np.sort(rng.choice(prod(corner_shape), patch_count, replace=False))
        coordinates = np.unravel_index(flat_indices, corner_shape)
        corners = np.asarray(np.ravel_multi_index(coordinates, image.shape))
        row_offsets = compute_offsets(image.shape, range(patch.shape[0]), range(patch.shape[1]), [0])
        padded, variances = np.pad(image.ravel(), (0, LANES)), patch.compute_patch_means(variance).ravel()
        batch = kernels.whitened(padded, variances, corners, row_offsets, patch.row_length, whitening)
        batches.append(batch[:patch_count])
    patches = np.concatenate(batches)
    return np.resize(patches, (-(-len(patches) // kernels.GROUP_SIZE) * kernels.GROUP_SIZE, patches.shape[1]))


def _run_hard_em(
    patches: Volume,
    size: int,
    component_count: int,
    edge_factor: float,
    iteration_count: int,
    context: ExecutionContext,
) -> list[Component]:
    """Fit up to `component_count` components to the first `size` columns of the patches."""
    unpadded = patches[:, :size]

    def fit_components(labels: Indices) -> list[Component]:
        context.raise_if_cancelled()
        sizes = np.bincount(labels)
        groups = np.split(unpadded[np.argsort(labels.astype(np.uint8), kind="stable")], np.cumsum(sizes)[:-1])
        min_size = min(_MIN_PATCH_COUNT, int(sizes.max()))
        return [
            Component.fit(group, len(group) / len(patches), edge_factor)
            for group in groups
            if len(group) >= min_size
        ]

    components = fit_components(_initialize_labels(unpadded, component_count))
    for _ in range(iteration_count - 1):
        components = fit_components(Classifier.from_components(components)(patches)[0])
    return components


def _initialize_labels(patches: Volume, cluster_count: int) -> Indices:
    """Run sign-invariant k-means on patches whose norms are compressed, so that their shapes matter too."""
    energies = np.einsum("ij,ij->i", patches, patches)[:, None]
    compressed = patches / (energies + np.float32(1e-6)) ** np.float32(0.25)
    centers = compressed[:: max(1, len(compressed) // cluster_count)][:cluster_count]
    patch_indices = np.arange(len(compressed))
    for _ in range(_KMEANS_ITERATIONS):
        inner_products = compressed @ centers.T
        labels: Indices = (np.abs(inner_products) - (centers**2).sum(1) / 2).argmax(1)
        memberships = np.zeros_like(inner_products)
        memberships[patch_indices, labels] = np.sign(inner_products[patch_indices, labels])
        sizes = np.maximum(np.bincount(labels, minlength=len(centers)), 1)
        centers = memberships.T @ compressed / sizes[:, None].astype(np.float32)
    return labels


def _select_corners(block: PatchBlock) -> Indices:
    """Return one corner in eight, staggered to sample all rows, columns and planes equally."""
    depth, height, width = block.patch.shape
    if min(height, width) < 4:
        return block.get_grid_corners((1, 1, 1))
    if depth == 1:
        return block.get_sheared_corners(8, -3)
    return np.concatenate(
        [block.get_grid_corners((2, 4, 4), shift) for shift in ((0, 0, 0), (0, 2, 2), (1, 1, 3), (1, 3, 1))]
    )
