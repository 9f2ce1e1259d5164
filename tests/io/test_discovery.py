from pathlib import Path

import numpy as np
import pytest
import tifffile
from dicom_files import create_dataset, save_dataset, save_series

from napari_restore.io.discovery import find_images


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_cines_and_unrelated_stills_are_separate_images():
    cines = [
        save_dataset(Path("cines", name), create_dataset(np.zeros((3, 4, 4), np.uint8), FrameTime=9))
        for name in "ab"
    ]
    stills = [
        save_dataset(Path("stills", name), create_dataset(np.zeros((4, 4), np.uint8), series=name))
        for name in ("1.1", "1.2")
    ]
    assert find_images("cines") == cines
    assert find_images("stills") == stills


def test_directory_lists_images_and_dicom_series_in_natural_order():
    Path("other").mkdir()
    for name in ("b10.tif", "b2.TIF", "._b2.TIF", "other/c.tif"):
        tifffile.imwrite(name, np.zeros((4, 4), np.uint8))
    Path("notes.txt").write_text("unrelated")
    series = save_series(Path("ct"), np.zeros((2, 4, 4), np.uint16), (0, 1))
    (series / "preview.png").write_text("unrelated")
    assert find_images(".") == [Path("b2.TIF"), Path("b10.tif"), series]
    assert find_images(series) == [series]
