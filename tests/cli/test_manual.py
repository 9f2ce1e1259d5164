import re
import shlex
import shutil
from pathlib import Path

import pytest
import tifffile
from dicom_files import save_series
from PIL import Image

from napari_restore.samples import fluorescence

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "command-line.md").read_text("utf-8")
BLOCKS = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("block", BLOCKS, ids=range(len(BLOCKS)))
def test_shell_examples_exit_with_status_0(run_cli, block):
    frames = fluorescence(size=40).data
    tifffile.imwrite("stack.tif", frames, imagej=True, metadata={"axes": "TYX"})
    shutil.copy("stack.tif", "typical.tif")
    save_series(Path("ct_series"), frames, range(4))
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"frame{index}.png")
    for line in block.splitlines():
        _, *arguments = shlex.split(line, comments=True)
        if arguments != ["demo"]:  # blocks until its window is closed
            assert run_cli(*arguments).status == 0, line
