"""Regenerate the manual's screenshots, in a real viewer and on the plugin's own samples.

python docs/make_images.py      # under xvfb-run -s "-screen 0 1600x1000x24", where there is no display
"""

import tempfile
from os import environ
from pathlib import Path

IMAGE_DIRECTORY = Path(__file__).parent / "images"
WINDOW_SIZE = (1280, 800)
DIAGNOSTICS_PAGES = ("Noise", "Frames", "Levels")


def wait_until(condition=lambda: True):
    """Run the event loop until `condition` holds, and 400 ms longer for repainting."""
    from qtpy.QtCore import QEventLoop, QTimer

    is_satisfied = False
    while not is_satisfied:
        is_satisfied, loop = condition(), QEventLoop()
        QTimer.singleShot(400, loop.quit)
        loop.exec()


def capture_widget(widget):
    from PIL import Image

    with tempfile.TemporaryDirectory() as directory:
        widget.grab().save(f"{directory}/grab.png")
        with Image.open(f"{directory}/grab.png") as image:
            return image.convert("RGB")


def run_restoration(widget):
    widget.start_run()
    wait_until(lambda: not widget.busy)


def main():
    import napari
    import numpy as np
    from PIL import Image
    from scipy.ndimage import shift

    viewer = napari.Viewer()
    viewer.window.resize(*WINDOW_SIZE)
    _, widget = viewer.window.add_plugin_dock_widget("napari-restore", "Restore repeats")

    # One frame on the left, and the restoration of all four on the right.
    [cells] = viewer.open_sample("napari-restore", "fluorescence")
    widget.input_panel.area_box.value = "Drawn region"
    region, side = viewer.layers[-1], cells.data.shape[-1]
    region.add_rectangles([np.array([[0, side // 2], [side, side]])])
    run_restoration(widget)
    region.visible = False
    viewer.reset_view(margin=0.02)
    wait_until()
    window = Image.fromarray(viewer.window.screenshot(flash=False))
    window.convert("RGB").save(IMAGE_DIRECTORY / "viewer.png", optimize=True)

    # Frames that drift and fade, so that no diagnostics page is trivial.
    widget.input_panel.area_box.value = "Everything"
    viewer.layers.clear()
    [scan] = viewer.open_sample("napari-restore", "ultrasound")
    scan.data = np.stack(
        [
            (1 - index / 40) * shift(frame, (index, -(index // 2)), order=0, mode="nearest")
            for index, frame in enumerate(scan.data)
        ]
    )
    run_restoration(widget)
    tabs, pages = widget.history.diagnostics_panel, []
    for index in range(tabs.count()):
        if tabs.tabText(index) in DIAGNOSTICS_PAGES:
            tabs.setCurrentIndex(index)
            wait_until()
            pages.append(capture_widget(tabs))
    margin, width = 12, pages[0].width
    size = (len(pages) * (width + margin) + margin, max(page.height for page in pages) + 2 * margin)
    montage = Image.new("RGB", size, pages[0].getpixel((width - 1, 0)))
    for index, page in enumerate(pages):
        montage.paste(page, (margin + index * (width + margin), margin))
    montage.save(IMAGE_DIRECTORY / "evidence.png", optimize=True)
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as config_directory:
        # Use napari's default theme, without modifying the user's settings.
        environ["NAPARI_CONFIG"] = f"{config_directory}/settings.yaml"
        main()
