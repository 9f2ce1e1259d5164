"""Measure the plugin's start-up cost, GUI stalls, and the latency of the preview and of Cancel.

    python tests/benchmarks/responsiveness.py          # under xvfb-run, where there is no display
    python tests/benchmarks/responsiveness.py --cold   # also the first run ever, with numba's cache empty

A stall is the longest gap between two ticks of a 5 ms timer on the GUI thread.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager

TICK_MS = 5


def wait_until(condition):
    """Run the event loop until `condition` holds, and return the seconds that it took."""
    from qtpy.QtCore import QEventLoop, QTimer

    start, loop, timer = time.perf_counter(), QEventLoop(), QTimer()
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start(TICK_MS)
    loop.exec()
    timer.stop()
    return time.perf_counter() - start


def run_event_loop(seconds):
    end = time.perf_counter() + seconds
    wait_until(lambda: time.perf_counter() > end)


@contextmanager
def measure_stalls(get_phase):
    """Yield a dictionary that records the longest stall, in ms, for each value of `get_phase()`."""
    from qtpy.QtCore import Qt, QTimer

    max_stalls, previous_tick = {}, [time.perf_counter(), get_phase()]

    def on_tick():
        now = time.perf_counter()
        max_stalls[previous_tick[1]] = max(
            max_stalls.get(previous_tick[1], 0), 1000 * (now - previous_tick[0])
        )
        previous_tick[:] = now, get_phase()

    timer = QTimer()
    timer.setTimerType(Qt.TimerType.PreciseTimer)
    timer.timeout.connect(on_tick)
    timer.start(TICK_MS)
    yield max_stalls
    timer.stop()


def measure_run(label, widget):
    with measure_stalls(lambda: "adding" if widget.history.is_adding_layers else "working") as max_stalls:
        widget.start_run()
        seconds = wait_until(lambda: not widget.busy)
    print(f"| {label} | {seconds:.2f} | {max_stalls['working']:.0f} | {max_stalls.get('adding', 0):.0f} |")
    run_event_loop(0.5)


def measure_preview_latency(widget, change):
    times = []
    for step in range(1, 6):
        change(step)
        times.append(wait_until(lambda: widget.preview.is_current))
    return statistics.median(times)


def start_napari():
    """Start a viewer, and time the registration of the manifest, which is the plugin's only cost."""
    start = time.perf_counter()
    import napari
    import npe2

    viewer = napari.Viewer()
    started = time.perf_counter()
    npe2.PluginManager().register(npe2.PluginManifest.from_distribution("napari-restore"))
    seconds, imported_modules = (
        time.perf_counter() - started,
        [name for name in sys.modules if name.startswith("napari_restore.")],
    )
    print(
        f"napari's start: {started - start:.2f} s, of which the plugin's manifest {1000 * seconds:.0f} ms. "
        f"Modules of the plugin that it imported: {len(imported_modules)}."
    )
    return viewer


def main(is_cold):
    viewer = start_napari()
    import numpy as np

    from napari_restore import samples

    viewer.window.resize(1366, 768)
    small = samples.fluorescence().data
    noise = np.random.default_rng(0).normal(0, 1, (4, 2048, 2048))
    large = (np.tile(small, (1, 4, 4)) + noise).astype(np.float32)
    viewer.add_image(small, name="small")
    run_event_loop(1)
    start = time.perf_counter()
    _, widget = viewer.window.add_plugin_dock_widget("napari-restore", "Restore repeats")
    print(f"Opening the widget: {time.perf_counter() - start:.2f} s\n")

    print("| Run | Seconds | Longest stall while working, ms | While napari adds the layers, ms |")
    print("|---|---|---|---|")
    measure_run(f"4 x 512 x 512, {'compiling' if is_cold else 'first in the process'}", widget)
    measure_run("4 x 512 x 512", widget)
    for name in ("residual", "uncertainty", "penalty"):
        widget.settings_panel.output_boxes[name].value = True
    measure_run("4 x 512 x 512 with three more layers", widget)
    for box in widget.settings_panel.output_boxes.values():
        box.value = False
    viewer.layers.clear()
    source = viewer.add_image(large, name="large")
    run_event_loop(1)
    measure_run("4 x 2048 x 2048", widget)
    viewer.layers.pop()

    with measure_stalls(lambda: "adding") as max_stalls:
        run_event_loop(0.05)
        viewer.add_image(small[0].astype(np.float32))
        run_event_loop(0.5)
    viewer.layers.pop()
    print(f"\nFor scale, napari's own add_image of 512 x 512 stalls for {max_stalls['adding']:.0f} ms.")

    viewer.layers.selection.active = source
    widget.start_run()
    wait_until(
        lambda: widget.progress_panel.progress_bar.value > 0.4 * widget.progress_panel.progress_bar.max
    )
    widget.progress_panel.cancel_button.native.click()
    seconds = wait_until(lambda: widget.workers.is_idle)
    print(f"Cancel, until the last thread has ended: {seconds:.2f} s")
    wait_until(lambda: not widget.busy)

    camera = viewer.scene.camera
    camera.zoom = np.sqrt(np.prod(viewer.canvas.size)) / 512
    widget.settings_panel.live_preview.value = True
    first_latency = wait_until(lambda: widget.preview.is_current)
    print(f"Preview of {widget.preview.layer.data.shape}, fitting included: {first_latency:.2f} s")
    for label, change in {
        "a pan": lambda step: setattr(camera, "center", (0, 700 + 100 * step, 900)),
        "a change of strength": lambda step: setattr(widget.settings_panel.strength, "value", 1 + step / 10),
    }.items():
        print(f"Preview after {label}, median of 5: {measure_preview_latency(widget, change):.2f} s")
    viewer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cold", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache_directory:
        if arguments.cold:
            os.environ["NUMBA_CACHE_DIR"] = cache_directory
        main(arguments.cold)
