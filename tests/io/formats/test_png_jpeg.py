import imagecodecs
import numpy as np
import pytest
from PIL import Image

from napari_restore import InputError
from napari_restore.io import read

STACK = np.random.default_rng(0).integers(0, 60000, (5, 20, 24), np.uint16)


def test_png_keeps_16_bits_and_alpha_and_jpeg_is_decoded(tmp_path):
    pixels = np.moveaxis(STACK[:4], 0, -1).copy()
    (tmp_path / "a.PNG").write_bytes(imagecodecs.png_encode(pixels))
    image = read(tmp_path / "a.PNG")
    assert (image.axes, image.rgb, image.alpha) == ("YXC", True, True)
    assert np.array_equal(image.data, pixels)
    assert np.array_equal(read(tmp_path / "a.PNG", load=False).data[3:9, :, 1], pixels[3:9, :, 1])
    Image.new("L", (9, 7), 77).save(tmp_path / "a.JPG")
    assert np.array_equal(read(tmp_path / "a.JPG").data, np.full((7, 9), 77))


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_png_or_jpeg_truncation_raises(tmp_path, name):
    Image.fromarray(STACK.reshape(50, -1).astype(np.uint8)).save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:1200])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / name)
