import subprocess
import sys

import pytest

GUI = {"napari", "qtpy", "magicgui", "PyQt6", "PySide6"}
SLOW = {"numpy", "numba", "scipy", "dask", "zarr", "skimage", "tifffile", "pydicom", "nibabel"}
HELP = """
from napari_restore.cli import main
sys.argv = ["napari-restore", *{}, "--help"]
try:
    main()
except SystemExit as error:
    assert not error.code
"""


@pytest.mark.parametrize(
    ("code", "forbidden"),
    [
        ("import napari_restore", GUI | SLOW),
        (HELP.format([]), GUI | SLOW),
        (HELP.format(["repeats"]), GUI | SLOW),
        ("from napari_restore import *", GUI | {"zarr", "skimage", "pydicom", "nibabel"}),
    ],
    ids=["import", "help", "help of a command", "every public name"],
)
def test_slow_modules_are_imported_lazily(code, forbidden):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    loaded = set(output.decode(errors="replace").splitlines()[-1].split())
    assert "napari_restore" in loaded
    assert not loaded & forbidden
