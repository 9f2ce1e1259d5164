import numpy as np

from napari_restore.core.geometry import Region, split_regularly


def test_regular_spans_are_aligned_and_of_equal_length():
    rng = np.random.default_rng(0)
    for length, max_length, alignment in zip(
        *rng.integers(1, (5000, 1200), (300, 2)).T, 2 ** rng.integers(0, 6, 300), strict=True
    ):
        starts, stops = np.transpose(split_regularly(0, length, max_length, alignment))
        sizes = stops - starts
        assert [*starts, length] == [0, *stops]
        assert not (starts % alignment).any()
        assert (sizes[:-1] == sizes[0]).all()
        assert 0 < sizes[-1] <= sizes[0] <= max(max_length, alignment)
        assert split_regularly(0, sizes[0], max_length, alignment) == [
            (0, sizes[0])
        ]  # a chunk is not cut again


def test_downsampled_region_contains_the_retained_samples():
    region, factors = Region((1, 4, 5), (8, 9, 6)), (2, 4, 3)
    mask = np.zeros((10, 10, 10), bool)
    mask[region.slices] = True
    assert region.downsample_by(factors) == Region((1, 1, 2), (4, 3, 2))
    assert region.downsample_by((2, 4, 1)).size == mask[::2, ::4].sum()
