import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import SIGMA, add_noise, generate_scene

from napari_restore import restore_image
from napari_restore.core.geometry import Region
from napari_restore.priors.orientation import Orientation


@pytest.mark.parametrize("shape", [(67, 70), (64, 64), (10, 34, 36)])
def test_result_is_equivariant_to_flips_and_transposition(shape):
    image, options = add_noise(generate_scene(shape)), {"axes": "ZYX"[-len(shape) :], "noise": SIGMA}
    expected = restore_image(image, **options).image
    for orient in (np.flipud, np.fliplr, np.flip, np.matrix_transpose):
        assert_allclose(restore_image(orient(image), **options).image, orient(expected), atol=0.01 * SIGMA)


@pytest.mark.parametrize("factor", [1, 2, 4])
def test_reverted_level_lies_on_the_original_grid(factor):
    orientation = Orientation((1, 99, 90), (1, 4, 4), (False, True, True), True)
    region = Region((0, 8, 20), (1, 61, 90))
    # The flipped region starts at (38, 0), which the alignment rounds up to (40, 0).
    y, x = np.mgrid[40:91:factor, 0:70:factor]
    level = np.float32(100 * (98 - y) + (89 - x)).T[None]
    y, x = np.mgrid[8:61:factor, 20:90:factor]
    actual = orientation.revert_level(level, region, (1, factor, factor))[0]
    assert_allclose(actual[2:-3, 2:-2], (100 * y + x)[2:-3, 2:-2], rtol=1e-5)
