import pytest

from napari_restore.io.registry import FORMATS, detect_format_name, split_extension


@pytest.mark.parametrize(
    ("name", "stem", "format_name"),
    [
        ("a.b.TIF", "a.b", "tiff"),
        ("a.OME.tif", "a", "ome-tiff"),
        ("a.btf", "a", "ome-tiff"),
        ("a.ome.zarr", "a", "ome-zarr"),
        ("a.nii.gz", "a", "nifti"),
        ("a.gz", "a.gz", None),
    ],
)
def test_longest_extension_determines_the_format(name, stem, format_name):
    assert split_extension(f"directory/{name}") == (stem, name.removeprefix(stem))
    assert detect_format_name(name) == format_name


@pytest.mark.parametrize("file_format", FORMATS, ids=lambda file_format: file_format.name)
def test_registered_readers_and_writers_are_importable(file_format):
    assert callable(file_format.load_reader())
    if file_format.writer:
        assert callable(file_format.load_writer().create_file)
