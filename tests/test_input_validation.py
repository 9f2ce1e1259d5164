import dask.array as da
import numpy as np
import pytest
import zarr
from scenes import add_noise, generate_scene

from napari_restore import InputError, estimate_noise, restore_image, restore_repeats

IMAGE, FRAMES = add_noise(generate_scene()), add_noise(generate_scene(), 3)


@pytest.mark.parametrize(
    ("frames", "options", "cause"),
    [
        ([IMAGE], {}, "only one frame"),
        (IMAGE, {}, "is one frame"),
        ([], {}, "empty"),
        ([IMAGE, IMAGE[1:]], {}, r"different shapes.*\(63, 80\)"),
        (FRAMES[:, :0], {}, "empty"),
        (FRAMES * 1j, {}, "complex"),
        (FRAMES, {"axes": "TYX"}, "has no R"),
        (FRAMES, {"axes": "RZYX"}, "names 4 axes, but the data has 3"),
        (FRAMES, {"axes": "RQX"}, "unknown label 'Q'"),
        (FRAMES, {"axes": "RXX"}, "X twice"),
        (FRAMES, {"axes": "RZX"}, "must include Y and X"),
        (FRAMES, {"axes": (0, 1, 2)}, "must be a string"),
        (list(FRAMES), {"axes": "YXR"}, "must start with R"),
        (FRAMES, {"weights": [1, 2]}, "2 weights for 3"),
        (FRAMES, {"weights": [1, -2, 1]}, "non-negative"),
        (FRAMES, {"weights": "111"}, "one finite"),
        (FRAMES, {"align": np.ones(2)}, "True or False"),
        (FRAMES, {"window": 8}, "odd"),
        (FRAMES, {"align": "no"}, "True or False"),
        (np.broadcast_to(0, (10**5, 8, 8)), {}, "100,000 repeats"),
        (add_noise(generate_scene((24, 128, 128)))[:12], {}, "not repeats.*restore_image"),
    ],
)
def test_invalid_repeats_raise_an_error_with_the_cause(frames, options, cause):
    with pytest.raises(InputError, match=cause):
        restore_repeats(frames, **options)


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (IMAGE[0], {}, "at least two axes"),
        (None, {}, "real numbers"),
        ("cells.tif", {}, "not a path"),
        (zarr.group(), {}, "Pass the one to restore"),
        ([IMAGE, IMAGE[1:]], {}, "differ in shape"),
        (np.zeros((8, 8, 3)), {}, 'axes="YXC"'),
        (IMAGE.astype(float) * 1e40, {}, "float32 cannot hold"),
        (IMAGE.astype(float) * 1e-50, {}, "float32 cannot hold"),
        (da.ones((8, 8))[da.ones(8) > 0], {}, "compute_chunk_sizes"),
        (FRAMES, {"axes": "RYX"}, "restore_repeats"),
        (IMAGE, {"prior": "bm3d"}, "patches, lines, smooth"),
        (IMAGE, {"strength": -1}, "strength must be a number from 0"),
        (IMAGE, {"strength": np.nan}, "strength"),
        (IMAGE, {"strenght": 1}, "no option 'strenght'"),
        (IMAGE, {"spacing": (1, 0)}, "2 positive numbers"),
        (IMAGE, {"spacing": 0.1}, "2 positive numbers"),
        (IMAGE, {"noise": -1}, "standard deviation"),
        (IMAGE, {"noise": [1, 2]}, "NoiseModel"),
        (IMAGE, {"keep": ["sharpness"]}, "no 'sharpness'"),
        (IMAGE, {"alpha": True}, "needs a C axis"),
        (IMAGE, {"threads": 0}, "threads"),
        (IMAGE, {"cancel": True}, "Event"),
        (IMAGE, {"progress": True}, "function"),
    ],
)
def test_invalid_image_or_option_raises_an_error_with_the_cause(image, options, cause):
    with pytest.raises(InputError, match=cause):
        restore_image(image, **options)


def test_noise_model_with_other_channel_count_is_rejected():
    with pytest.raises(InputError, match="has 1 channel"):
        restore_image(FRAMES, axes="CYX", noise=estimate_noise(IMAGE))


def test_oversized_result_is_rejected_before_reading():
    class Unreadable:
        shape, dtype = (10**6, 10**6), np.dtype("u1")

    with pytest.raises(InputError, match=r"4,000\.1 GB.*lazy=True"):
        restore_image(Unreadable(), lazy=False)
