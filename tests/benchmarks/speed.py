"""Time and peak memory of each feature and interface, and of the peers. It prints Markdown tables.

    python tests/benchmarks/speed.py                   # under xvfb-run, where there is no display
    python tests/benchmarks/speed.py peers interfaces  # selected sections

Times are warm, from the call to the array in memory, and the minimum of up to five runs. Peak memory is what
Python, NumPy and numba allocate beyond the input; for a command it is that of the whole process.
OpenCV, bm3d and bm4d are timed if they are installed.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import chdir
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import dask.array
import numpy as np
import psutil
from dask.system import CPU_COUNT
from scipy.ndimage import gaussian_filter
from skimage.restoration import denoise_nl_means, denoise_tv_chambolle

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from real_cases import print_table

import napari_restore
from napari_restore import estimate_noise, restore_image, restore_repeats, samples
from napari_restore.core.modes import Mode
from napari_restore.io import ImageFile, read, write

SIGMA = 12.0
MAX_RUN_COUNT, MAX_TOTAL_SECONDS = 5, 1.5
COMMAND = [sys.executable, "-m", "napari_restore"]
FIRST_RUN = "import napari_restore, numpy\nnapari_restore.restore_repeats(numpy.load('frames.npy')).image"


@cache
def generate_plane(side):
    scene = samples.fluorescence(size=min(side, 512)).truth
    return np.tile(scene, (side // len(scene),) * 2)


def generate_volume(shape=(40, 96, 96)):
    field = gaussian_filter(np.random.default_rng(1).standard_normal(shape, np.float32), 3)
    return 100 + 10 * field / field.std() + np.float32(20) * (field > field.std())


def add_noise(scene, frame_count=None):
    """Add white noise of a known sigma, which is the model that the peers assume."""
    shape = scene.shape if frame_count is None else (frame_count, *scene.shape)
    return scene + np.float32(SIGMA) * np.random.default_rng(0).standard_normal(shape, np.float32)


def simulate_plane(side, frame_count=None):
    return add_noise(generate_plane(side), frame_count)


def simulate_small_planes():
    return simulate_plane(2048).reshape(-1, 64, 32, 64).swapaxes(1, 2).reshape(-1, 64, 64)[:1000].copy()


def format_shape(data):
    return " x ".join(map(str, data.shape))


def measure_seconds(function):
    """Return the minimum over several runs. A slow function runs once, so it must be compiled already."""
    durations = []
    while len(durations) < MAX_RUN_COUNT and sum(durations) < MAX_TOTAL_SECONDS:
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_cost(function):
    """Return table cells for time and memory. The traced run also serves as a warm-up."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{measure_seconds(function):.3g}", f"{peak_bytes / 1e6:.0f}"


def measure_process(arguments, **options):
    """Return the seconds and the peak resident bytes of a new process."""
    start, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(arguments, stdout=subprocess.DEVNULL, **options) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.004)
    if process.returncode:
        sys.exit(f"{arguments} failed.")
    return time.perf_counter() - start, peak_bytes


def run_restore_image(data, **options):
    return restore_image(data, axes="ZYX"[-data.ndim :], **options).image


def run_opencv(data):
    return import_module("cv2").fastNlMeansDenoising(data.round().clip(0, 255).astype(np.uint8), None, SIGMA)


def run_block_matching(data):
    name = f"bm{data.ndim + 1}d"
    return getattr(import_module(name), name)(data, SIGMA)


@cache
def compare_peers():
    """Return (method, input shape, seconds, gain in dB) for one image and one volume."""
    methods = {
        "napari-restore": run_restore_image,
        **{
            f"napari-restore, {prior}": partial(run_restore_image, prior=prior)
            for prior in ("lines", "smooth")
        },
        "scikit-image TV": partial(denoise_tv_chambolle, weight=1.5 * SIGMA),
        "scikit-image NL-means": partial(
            denoise_nl_means, patch_size=5, patch_distance=6, h=0.8 * SIGMA, sigma=SIGMA
        ),
    }
    optional_methods = [
        (2, "cv2", "OpenCV NL-means", run_opencv),
        (2, "bm3d", "BM3D", run_block_matching),
        (3, "bm4d", "BM4D", run_block_matching),
    ]
    rows = []
    for scene in (generate_plane(512), generate_volume()):
        data = add_noise(scene)
        installed = {
            name: method
            for ndim, module, name, method in optional_methods
            if ndim == scene.ndim and find_spec(module)
        }
        for name, method in (methods | installed).items():
            gain = 10 * np.log10(SIGMA**2 / np.mean((method(data) - scene) ** 2))
            rows.append((name, format_shape(data), measure_seconds(partial(method, data)), gain))
    return rows


def tabulate_peers():
    yield "Method", "Input", "Seconds", "Gain, dB"
    yield from (
        (name, shape, f"{seconds:.3g}", float(gain)) for name, shape, seconds, gain in compare_peers()
    )


def plot_peers(path):
    from matplotlib.figure import Figure

    figure, rows = Figure((9, 3.6), layout="constrained"), compare_peers()
    for axes, shape in zip(figure.subplots(1, 2), dict.fromkeys(row[1] for row in rows), strict=True):
        for name, _, *point in (row for row in rows if row[1] == shape):
            is_peer = not name.startswith("napari-restore")
            color = "#777777" if is_peer else "#0072b2"
            offset = {"xytext": (5, 3)} if is_peer else {"xytext": (0, -14), "ha": "center"}
            label = name.removeprefix("scikit-image ").removeprefix("napari-restore, ")
            axes.plot(*point, "o", color=color)
            axes.annotate(label, point, textcoords="offset points", color=color, **offset)
        axes.set(title=shape, xscale="log", xlim=(0.01, 200), xlabel="Seconds", ylabel="Gain, dB")
        axes.margins(y=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def tabulate_startup():
    yield "Process", "Seconds"
    for name, arguments in (
        ("import napari_restore", [sys.executable, "-c", "import napari_restore"]),
        ("napari-restore --help", [*COMMAND, "--help"]),
    ):
        yield f"`{name}`", measure_seconds(partial(measure_process, arguments))
    np.save("frames.npy", samples.fluorescence(size=512).data)
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(Path("cache").resolve())}
    for name in ("The first result after installing", "The first result of a later process"):
        yield name, f"{measure_process([sys.executable, '-c', FIRST_RUN], env=environment)[0]:.1f}"


def tabulate_sizes():
    yield "Input", "Axes", "Seconds", "Peak, MB"
    for simulate, axes in [
        *((partial(simulate_plane, side), "YX") for side in (64, 2048, 4096)),
        (partial(simulate_plane, 512, 64), "RYX"),
        (simulate_small_planes, "TYX"),
        (lambda: add_noise(generate_volume(), 4), "RZYX"),
        (lambda: add_noise(generate_volume((64, 384, 384))), "ZYX"),
    ]:
        data, restore = simulate(), restore_repeats if "R" in axes else restore_image
        yield format_shape(data), axes, *measure_cost(partial(restore, data, axes=axes))


def tabulate_features():
    frames = simulate_plane(512, 4)
    drifting_frames = [np.roll(frame, 3 * index, axis=1) for index, frame in enumerate(frames)]
    restore = partial(restore_repeats, frames)
    variants = {
        "`estimate_noise` alone": partial(estimate_noise, frames, axes="RYX"),
        "drifting frames": partial(restore_repeats, drifting_frames),
        "dask input": lambda: restore_repeats(dask.array.from_array(frames, 256)).image.compute(),
        **{
            "`" + ", ".join(f"{name}={value!r}" for name, value in options.items()) + "`": partial(
                restore, **options
            )
            for options in (
                *({"keep": name} for name in ("gain_db", "uncertainty", "penalty", "levels")),
                {"threads": 1},
                {"mi": "parzen"},
                *({"prior": "smooth", "mi": form} for form in ("gaussian", "parzen")),
                *({"prior": "lines", "solver": solver} for solver in ("soft", "gnc", "anneal")),
            )
        },
    }
    yield "Variant", "Time relative to the default"
    restore()
    default_seconds = measure_seconds(restore)
    for name, function in variants.items():
        function()
        yield name, f"{measure_seconds(function) / default_seconds:.2g}"


def tabulate_interfaces():
    import napari
    from responsiveness import wait_until

    def run_widget(widget, layer):
        viewer.layers.selection.active = layer
        wait_until(lambda: widget.restore_button.enabled)
        widget.restore_button.native.click()
        wait_until(lambda: not widget.busy)
        viewer.layers.remove(viewer.layers[f"{layer.name} restored"])

    yield "Input", "Function", "Layer function", "Widget", "Command", "Command's peak, MB"
    viewer = napari.Viewer()
    for mode, function, layer_function, frame_count in (
        (Mode.REPEATS, restore_repeats, napari_restore.restore_repeats_layers, 4),
        (Mode.IMAGE, restore_image, napari_restore.restore_image_layer, None),
    ):
        _, widget = viewer.window.add_plugin_dock_widget("napari-restore", mode.display_name)
        for side in (512, 2048):
            data = simulate_plane(side, frame_count)
            layer = viewer.add_image(data, name="input")
            run_widget(widget, layer)  # warm-up
            calls = (
                partial(function, data),
                partial(layer_function, layer),
                partial(run_widget, widget, layer),
            )
            durations = list(map(measure_seconds, calls))
            viewer.layers.clear()
            write("input.tif", ImageFile(data, "TYX"[-data.ndim :]), overwrite=True)
            seconds, peak_bytes = measure_process(
                [*COMMAND, mode, "input.tif", "-o", "out.tif", "--overwrite", "--quiet"]
            )
            yield format_shape(data), *durations, seconds, f"{peak_bytes / 1e6:.0f}"
    viewer.close()


def tabulate_files():
    yield "Format", "Write, s", "Read, s"
    image = ImageFile(simulate_plane(2048), "YX")
    for extension in (".tif", ".ome.tif", ".ome.zarr", ".nii", ".nii.gz"):
        path = f"stored{extension}"
        calls = partial(write, path, image, overwrite=True), lambda path=path: np.asarray(read(path).data)
        yield extension, *(f"{measure_seconds(call):.2g}" for call in calls)


SECTIONS = {
    "peers": tabulate_peers,
    "interfaces": tabulate_interfaces,
    "startup": tabulate_startup,
    "sizes": tabulate_sizes,
    "features": tabulate_features,
    "files": tabulate_files,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument(
        "--plot", type=Path, help="a file for the plot of gain against time; needs matplotlib"
    )
    arguments = parser.parse_args()
    print(f"{platform.system()} {platform.machine()}, {CPU_COUNT} cores, Python {platform.python_version()}.")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for section in arguments.sections or SECTIONS:
            print(f"\n### {section}")
            print_table(SECTIONS[section]())
    if arguments.plot:
        plot_peers(arguments.plot)
