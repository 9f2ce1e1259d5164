from pathlib import Path

import numpy as np
import pytest

from napari_restore.io import ImageFile, write


@pytest.fixture
def write_inputs(tmp_path, monkeypatch):
    """Change to `tmp_path`, and return a function that writes a different noisy image for each name."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)

    def write_images(*names, shape=(32, 32)):
        for name in names:
            write(name, ImageFile(rng.poisson(100, shape).astype(np.uint16), "YX"), overwrite=True)
        return [Path(name) for name in names]

    return write_images
