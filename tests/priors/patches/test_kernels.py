"""Compare each kernel of the patch prior with a NumPy reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_restore.numerics.simd import LANES
from napari_restore.priors.patches import kernels
from napari_restore.priors.patches.kernels import GROUP_SIZE
from napari_restore.priors.patches.layout import Patch, compute_offsets
from napari_restore.priors.patches.mixture import Classifier, Component

SHAPE = (9, 40, 64)  # includes padding for the loads past the end of a row
PATCHES = [Patch(shape) for shape in ((1, 8, 8), (4, 4, 4), (3, 6, 6), (1, 5, 7))]
parametrize_patch = pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: str(patch.shape))


def draw_normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def compute_layout(patch):
    """Return the row offsets, the pixel offsets and the flattened window of `patch`."""
    row_offsets = compute_offsets(SHAPE, range(patch.shape[0]), range(patch.shape[1]), [0])
    return (
        row_offsets,
        compute_offsets(SHAPE, *map(range, patch.shape)),
        patch.window[:, : patch.row_length].ravel(),
    )


def scatter_patches(corners, values, weights, patch):
    _, pixel_offsets, window = compute_layout(patch)
    sums = np.zeros((2, np.prod(SHAPE)))
    np.add.at(sums[0], corners[:, None] + pixel_offsets, weights[:, None] * window * values)
    np.add.at(sums[1], corners[:, None] + pixel_offsets, weights[:, None] * window)
    return sums


def test_multiply_matrices_matches_numpy():
    rng = np.random.default_rng(0)
    left = draw_normal(rng, 8, 50)
    right = draw_normal(rng, 50, 4 * LANES)
    out = np.empty((8, 4 * LANES), np.float32)
    kernels.multiply_matrices(left, right, out, 37)
    assert_allclose(out, left[:, :37] @ right[:37], atol=1e-4)


@parametrize_patch
def test_whitened_patches_match_numpy(patch):
    rng, (row_offsets, pixel_offsets, _) = np.random.default_rng(1), compute_layout(patch)
    image, variance = draw_normal(rng, np.prod(SHAPE)), 1 + draw_normal(rng, np.prod(SHAPE)) ** 2
    corners = compute_offsets(SHAPE, [0, 3], [1, 9, 20], range(0, 30, 4))
    whitening = draw_normal(rng, patch.size, patch.size)
    whitened_patches = kernels.whitened(
        image, variance, corners, row_offsets, patch.row_length, patch.pad_columns(whitening)
    )
    raw = (image[corners[:, None] + pixel_offsets] - image[corners, None]) / np.sqrt(variance[corners, None])
    assert_allclose(whitened_patches[: len(corners), : patch.size], raw @ whitening, atol=1e-4)
    assert not whitened_patches[len(corners) :].any()


def test_classifier_selects_the_most_probable_component():
    rng, size = np.random.default_rng(2), 64
    bases = [np.linalg.qr(draw_normal(rng, size, size))[0] for _ in range(5)]
    components = [
        Component(basis[:, :rank], np.geomspace(20, 1, rank, dtype=np.float32), weight)
        for basis, rank, weight in zip(bases, (0, 1, 4, 9, 16), (0.4, 0.3, 0.1, 0.1, 0.1), strict=True)
    ]
    covariances = [
        np.eye(size) + component.directions * component.signal @ component.directions.T
        for component in components
    ]
    whitened_patches = np.float32(
        [np.linalg.cholesky(covariances[k % 5]) @ draw_normal(rng, size) for k in range(GROUP_SIZE * 3)]
    )
    distances = np.array(
        [np.sum(whitened_patches @ np.linalg.inv(c) * whitened_patches, axis=1) for c in covariances]
    )
    costs = [
        np.linalg.slogdet(c)[1] - 2 * np.log(p.weight) for c, p in zip(covariances, components, strict=True)
    ]
    labels, squared_distances = Classifier.from_components(components)(whitened_patches)
    assert_array_equal(labels, (distances + np.array(costs)[:, None]).argmin(axis=0))
    assert_allclose(squared_distances, distances[labels, np.arange(len(whitened_patches))], rtol=1e-4)


def test_component_fit_recovers_spikes_and_has_rank_zero_on_noise():
    rng = np.random.default_rng(3)
    noise = draw_normal(rng, 2000, 64)
    assert len(Component.fit(noise, 1, 1.35).signal) == 0
    component = Component.fit(noise * np.sqrt(np.float32([10, 4, *[1] * 62])), 1, 1.35)
    assert_allclose(component.signal, [9, 3], rtol=0.15)


@parametrize_patch
def test_filter_by_component_matches_numpy(patch):
    rng, (row_offsets, pixel_offsets, _) = np.random.default_rng(4), compute_layout(patch)
    image = draw_normal(rng, np.prod(SHAPE))
    corners = compute_offsets(SHAPE, [0, 2], [1, 3, 20], range(0, 21, 3))
    whitened_patches = draw_normal(rng, len(corners), patch.size)
    filters = draw_normal(rng, 4, patch.size, patch.size) / 8
    labels, noise_scales = rng.choice([0, 1, 3], len(corners)), draw_normal(rng, len(corners))
    weights, sums = np.float32([1, 0.5, 9, 0.2]), np.zeros((2, image.size), np.float32)
    kernels.filter_by_component(
        image, patch.pad_columns(whitened_patches), corners, noise_scales, np.argsort(labels),
        np.bincount(labels), patch.pad_columns(filters), weights, row_offsets, patch.row_length,
        patch.window, sums,
    )  # fmt: skip
    values = image[corners[:, None] + pixel_offsets] - np.einsum(
        "n,ni,nij->nj", noise_scales, whitened_patches, filters[labels]
    )
    assert_allclose(sums, scatter_patches(corners, values, weights[labels], patch), atol=1e-4)


@parametrize_patch
@pytest.mark.parametrize("colored", [False, True])
def test_filter_groups_matches_numpy(patch, colored):
    rng, (row_offsets, pixel_offsets, _) = np.random.default_rng(5), compute_layout(patch)
    pilot, radius, ridge = draw_normal(rng, np.prod(SHAPE)), 3, 40.0
    image, variance = pilot + draw_normal(rng, pilot.size), 1 + draw_normal(rng, pilot.size) ** 2
    distance_penalty = np.float32(np.where(rng.random(pilot.size) < 0.1, np.inf, 0))
    references = compute_offsets(SHAPE, [2], [5, 9], [6, 20])
    search_rows = compute_offsets(SHAPE, range(-1, 2), range(-2, 3), [0])
    whitening = np.eye(patch.size) + colored * draw_normal(rng, patch.size, patch.size) / 20
    sums, expected = np.zeros((2, pilot.size), np.float32), 0
    distance_penalty[references] = 0
    kernels.filter_groups(
        image, pilot, variance, distance_penalty, references, search_rows, radius, pixel_offsets,
        patch.pad_columns(whitening if colored else whitening[:0]), ridge, row_offsets, patch.row_length,
        patch.window, sums,
    )  # fmt: skip
    for reference in references:
        candidates = (reference + search_rows[:, None] + np.arange(-radius, radius + 1)).ravel()
        distances = np.sum(
            (pilot[candidates[:, None] + pixel_offsets] - pilot[reference + pixel_offsets]) ** 2, axis=1
        )
        corners = candidates[np.argsort(distances + distance_penalty[candidates])[:GROUP_SIZE]]
        group = pilot[corners[:, None] + pixel_offsets].astype(float)
        centered = (group - group.mean(axis=0)) @ whitening
        gram = centered @ centered.T / (ridge * variance[corners].mean())
        wiener = gram @ np.linalg.inv(gram + np.eye(GROUP_SIZE))
        filter_matrix = wiener @ wiener @ (3 * np.eye(GROUP_SIZE) - 2 * wiener)
        values = group.mean(axis=0) + filter_matrix @ image[corners[:, None] + pixel_offsets]
        expected += scatter_patches(
            corners, values, np.full(GROUP_SIZE, 1 / (0.5 + np.sum(filter_matrix**2))), patch
        )
    assert_allclose(sums, expected, atol=1e-3)
