import numpy as np
import pytest

from napari_restore.core.execution import ExecutionContext
from napari_restore.core.geometry import compute_axis_weights
from napari_restore.priors import lattice


def compute_neighbor_sums(field, links):
    """Return sum(link * (neighbor - field)) and sum(link)."""
    residual, diagonal = np.zeros(field.shape), np.zeros(field.shape)
    for axis in range(3):
        flux = links[axis] * (np.roll(field, 1, axis) - field)
        residual += flux - np.roll(flux, -1, axis)
        diagonal += links[axis] + np.roll(links[axis], -1, axis)
    return residual, diagonal


@pytest.mark.parametrize("shape", [(1, 9, 14), (4, 5, 7), (1, 1, 6), (1, 6, 1), (3, 1, 1), (1, 1, 1)])
@pytest.mark.parametrize("parity", [0, 3])
def test_sweep_matches_red_black_sor_reference(shape, parity):
    rng = np.random.default_rng(0)
    field, data, data_weight = rng.random((3, *shape), np.float32) + np.float32(0.5)
    links = lattice.create_uniform_links((1, 2, 3), np.zeros(shape, bool)) * rng.random(
        (3, *shape), np.float32
    )
    expected = field.astype(float)
    for color in (1, 0):
        residual, diagonal = compute_neighbor_sums(expected, links)
        active = (np.indices(shape).sum(axis=0) + parity) % 2 == color
        expected += active * 1.4 * (data_weight * (data - expected) + residual) / (data_weight + diagonal)
    lattice.run_sor_sweep(field, data, data_weight, links, 1.4, (0, parity, 0), True)
    np.testing.assert_allclose(field, expected, atol=1e-5)


@pytest.mark.parametrize("weight", [0.01, 1, 30])
def test_impulse_response_falls_below_tolerance_at_the_decay_radius(weight):
    weights, data = (0, 0, weight), np.zeros((1, 1, 200), np.float32)
    data[..., 0] = 1
    field, links = data.copy(), lattice.create_uniform_links(weights, data < 0)
    for _ in range(lattice.compute_sweep_count(1e-7, weights)):
        lattice.run_sor_sweep(
            field,
            data,
            np.ones_like(data),
            links,
            lattice.compute_optimal_relaxation(weights),
            (0, 0, 0),
            True,
        )
    response, radius = field[0, 0] / field[0, 0, 0], lattice.compute_decay_radius(1e-2, weights)[2]
    assert response[radius] <= 1e-2 < response[radius - 1]
    assert field.sum() == pytest.approx(1, abs=1e-4)


def test_axis_weights_decrease_with_spacing_and_are_zero_for_singleton_axes():
    assert compute_axis_weights((5, 9, 9), (2.0, 0.5, 0.5)) == (1 / 16, 1, 1)
    assert compute_axis_weights((1, 9, 9), (0.01, 1.0, 2.0)) == (0, 1, 0.25)


def test_bands_overlap_by_their_halos_and_reassemble_the_volume():
    volume, bands = np.random.default_rng(0).random((1, 700, 500), np.float32), []
    joined = lattice.solve_in_bands(
        lambda band: bands.append(band) or volume[band.slices], volume.shape, 5, ExecutionContext()
    )
    np.testing.assert_array_equal(joined, volume)
    assert bands[0].stop[1] - bands[1].start[1] == 10
