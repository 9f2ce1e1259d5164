import re
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from napari_restore import samples
from napari_restore.cli import demo


@pytest.fixture(autouse=True)
def _shrink_samples(monkeypatch):
    for name in ("fluorescence", "degraded"):
        monkeypatch.setattr(samples, name, partial(getattr(samples, name), size=96))


def test_demo_without_display_prints_gains_and_saves_a_new_montage(run_cli, monkeypatch):
    monkeypatch.setattr(demo, "can_open_window", lambda: False)
    Path(demo.MONTAGE_NAME).write_text("existing")
    process = run_cli("demo")
    assert process.status == 0
    assert float(re.search(r"True gain over plain average: (.*) dB", process.out)[1]) > 1
    with Image.open(process.out.splitlines()[-1].split(": ", 1)[1]) as montage:
        assert montage.width == 4 * 96
    assert Path(demo.MONTAGE_NAME).read_text() == "existing"


def test_demo_with_display_opens_the_viewer(run_cli, monkeypatch):
    show_arguments = []
    monkeypatch.setattr(demo, "can_open_window", lambda: True)
    monkeypatch.setitem(
        sys.modules,
        "napari_restore.plugin.demo",
        SimpleNamespace(show=lambda *arguments: show_arguments.extend(arguments)),
    )
    assert run_cli("demo", "degraded").status == 0
    assert show_arguments[1].image.shape == show_arguments[0].truth.shape
    assert not list(Path().iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no DISPLAY")
@pytest.mark.parametrize(
    ("name", "value"), [("DISPLAY", ""), ("DISPLAY", "invalid"), ("QT_QPA_PLATFORM", "offscreen")]
)
def test_window_probe_fails_without_a_usable_display(monkeypatch, tmp_path, name, value):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv(name, value)
    assert not demo.can_open_window()


def test_window_probe_succeeds_with_a_display(qapp):
    assert demo.can_open_window() == (qapp.platformName() != "offscreen")
