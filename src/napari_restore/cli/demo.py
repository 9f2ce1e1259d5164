"""Restoration of a sample, shown in napari or, without a display, saved as a PNG."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .. import samples
from ..api import RESTORE_FUNCTIONS
from ..core.atomic import find_unused_path, write_atomically
from ..core.errors import InputError
from ..core.modes import Mode
from .console import print_message, show_progress

MONTAGE_NAME = "napari-restore-demo.png"

_SAMPLE_NAMES = ("fluorescence", "ultrasound", "ct", "degraded")
_CT_CONTRAST_LIMITS = (-20, 100)  # a brain window, in Hounsfield units
_CAPTION_HEIGHT = 30
# Qt aborts the process if a display or library is missing, so a subprocess tests it first.
_PROBE_SCRIPT = """
from qtpy.QtGui import QOpenGLContext
from qtpy.QtWidgets import QApplication
app = QApplication([])
raise SystemExit(app.platformName() in ("offscreen", "minimal") or not QOpenGLContext().create())
"""
_PROBE_TIMEOUT_SECONDS = 30


def run_demo(name: str, *, viewer: bool) -> None:
    if name.lower() not in _SAMPLE_NAMES:
        raise InputError(f"There is no sample {name!r}. Choose one of {', '.join(_SAMPLE_NAMES)}.")
    sample: samples.Sample = getattr(samples, name.lower())()
    mode = Mode.REPEATS if "R" in sample.axes else Mode.IMAGE
    print_message(f"{sample.name}. The first run compiles, which takes some seconds.")
    with show_progress("Restoring") as progress:
        result = RESTORE_FUNCTIONS[mode](
            sample.data, axes=sample.axes, spacing=sample.spacing, keep=["gain_db"], progress=progress
        )
    panels = {"Input": sample.data}
    if mode.reduced_axis:
        panels = {"One frame": sample.data[0], "Plain average": sample.data.mean(axis=0)}
    print_message(str(result))
    restored_mse = np.mean((result.image - sample.truth) ** 2)
    for caption, baseline in panels.items():
        gain_db = 10 * np.log10(np.mean((baseline - sample.truth) ** 2) / restored_mse)
        print_message(f"True gain over {caption.lower()}: {gain_db:.1f} dB.")

    if viewer and can_open_window():
        from ..plugin.demo import show

        show(sample, result)
        return
    if viewer:
        print_message('napari cannot open here. It needs a display with OpenGL, and Qt (the extra "gui").')
    limits = _CT_CONTRAST_LIMITS if name.lower() == "ct" else np.quantile(sample.truth, (0, 0.999))
    montage = _build_montage(panels | {"Restored": result.image, "Truth": sample.truth}, *limits)
    directory = Path.cwd() if os.access(Path.cwd(), os.W_OK) else Path(tempfile.gettempdir())
    path = find_unused_path(directory / MONTAGE_NAME)
    with write_atomically([path]) as (temporary_path,):
        montage.save(temporary_path)
    print_message(f"Saved a before-and-after image: {path}")


def can_open_window() -> bool:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    command = [sys.executable, "-P", "-c", _PROBE_SCRIPT]
    try:
        return subprocess.run(command, capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def _build_montage(panels: dict[str, np.ndarray], min_value: float, max_value: float) -> Image.Image:
    """Arrange the (Y, X) `panels` side by side under their captions, with shared contrast limits."""
    pixels = np.hstack([np.interp(panel, (min_value, max_value), (0, 255)) for panel in panels.values()])
    montage = Image.fromarray(np.pad(pixels, ((_CAPTION_HEIGHT, 0), (0, 0))).round().astype(np.uint8))
    draw, font = ImageDraw.Draw(montage), ImageFont.load_default(0.6 * _CAPTION_HEIGHT)
    for index, caption in enumerate(panels):
        center = ((index + 0.5) * montage.width / len(panels), _CAPTION_HEIGHT / 2)
        draw.text(center, caption, fill=255, font=font, anchor="mm")
    return montage
