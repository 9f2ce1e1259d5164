import configparser
import subprocess
import sys
import zipfile
from pathlib import Path

from npe2 import PluginManifest

ROOT = Path(__file__).resolve().parents[1]


def test_wheel_contains_the_package_and_a_valid_manifest(tmp_path):
    # The wheel is built from the sdist, so this also shows that the sdist is complete.
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    installed = tmp_path / "installed"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(installed)

    def list_modules(directory):
        return {
            path.relative_to(directory)
            for path in (directory / "napari_restore").rglob("*.py*")
            if path.suffix in (".py", ".pyi")
        }

    assert list_modules(installed) == list_modules(ROOT / "src")
    entries = configparser.ConfigParser(delimiters="=")
    entries.read(next(installed.glob("*.dist-info/entry_points.txt")))
    assert "napari-restore" in entries["console_scripts"]
    package, name = entries["napari.manifest"]["napari-restore"].split(":")
    manifest = PluginManifest.from_file(installed / package / name)
    manifest.validate_imports()
    assert manifest.name == "napari-restore"
    assert len(manifest.contributions.widgets) >= 2
    assert len(manifest.contributions.sample_data) >= 4
