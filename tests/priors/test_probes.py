from dataclasses import replace

import numpy as np
import pytest
from paper_scenes import create_prior_inputs, create_tile

from napari_restore.noise.model import ChannelNoise
from napari_restore.priors import probes


def test_noise_probe_has_the_model_sigma_and_correlation():
    noise = replace(ChannelNoise.from_sigma(1.0), correlation=np.array([[[0.4, 1, 0.4]]], np.float32))
    tile = create_tile(np.zeros((1, 1, 200, 200)), 3.0)
    field = probes.generate_noise_probe(tile, create_prior_inputs(tile, noise=noise))[0] / 3
    assert field.std() == pytest.approx(1, abs=0.02)
    assert np.mean(field[:, 1:] * field[:, :-1]) == pytest.approx(0.4, abs=0.02)
    assert np.mean(field[1:] * field[:-1]) == pytest.approx(0, abs=0.02)


def test_mosaic_samples_every_quadrant_of_every_tile():
    quadrants = np.kron([[0, 1], [2, 3]], np.ones((256, 256)))[None]
    (mosaic,), seams = probes.build_mosaic([[quadrants], [quadrants + 4]], 2**16)
    assert mosaic.size == 2**16
    assert set(np.unique(mosaic)) == set(range(8))
    assert not np.diff(mosaic, axis=1)[~seams[:, 1:]].any()
