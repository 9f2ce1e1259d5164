from pathlib import Path

import npe2
import pytest
from napari.layers import Image

from napari_restore import samples
from napari_restore.core.modes import Mode
from napari_restore.plugin import samples as sample_layers
from napari_restore.plugin.layers.snapshot import LayerSnapshot

MANIFEST = npe2.PluginManifest.from_file(Path(__file__).parents[2] / "napari.yaml")


def test_every_command_is_importable():
    MANIFEST.validate_imports()


def test_both_widgets_are_in_the_filter_menu():
    menu_commands = {item.command for item in MANIFEST.contributions.menus["napari/layers/filter"]}
    assert menu_commands == {widget.command for widget in MANIFEST.contributions.widgets}
    assert {widget.display_name for widget in MANIFEST.contributions.widgets} == {
        mode.display_name for mode in Mode
    }
    assert len(menu_commands) == 2


def test_reader_matches_only_dicom_and_nifti_files():
    manager = npe2.PluginManager()
    manager.register(MANIFEST)
    for name, reader_count in [
        ("a.tif", 0),
        ("a.ome.tiff", 0),
        ("a.png", 0),
        (".", 0),
        ("a.nii.gz", 1),
        ("a.IMA", 1),
    ]:
        assert len(list(manager.iter_compatible_readers([name]))) == reader_count


@pytest.mark.parametrize("key", [sample.key for sample in MANIFEST.contributions.sample_data])
def test_sample_layer_has_axes_and_spacing(key):
    sample = getattr(samples, key)(size=64)
    [(data, options, _)] = sample_layers.build_layer_data(sample)
    layer = LayerSnapshot.from_layer(Image(data, **options))
    assert layer.get_declared_axes() == sample.axes
    assert layer.get_spacing(sample.axes) == pytest.approx(sample.spacing)
