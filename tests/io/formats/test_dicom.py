import shutil

import nibabel
import numpy as np
import pydicom
import pytest
from dicom_files import create_dataset, save_dataset, save_series
from pydicom import Dataset
from pydicom.encaps import encapsulate
from pydicom.uid import (
    BasicTextSRStorage,
    DeflatedExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    JPEGLosslessSV1,
    RLELossless,
)

from napari_restore import InputError
from napari_restore.io import read, write

VOLUME = np.random.default_rng(0).integers(0, 4000, (4, 6, 8), np.uint16)


def test_slices_are_sorted_by_position_and_rescaled_and_unrelated_files_are_ignored(tmp_path):
    save_series(tmp_path, VOLUME, [-3, -1, 1, 3], RescaleSlope=1, RescaleIntercept=-1024, BitsStored=12)
    shutil.copy(tmp_path / "1.2.3.2", tmp_path / "copy of 2.DCM")
    for name in ("README.txt", ".DS_Store", "._1.dcm", "Thumbs.db"):
        (tmp_path / name).write_text("unrelated")
    report = create_dataset(VOLUME[0], SOPClassUID=BasicTextSRStorage)
    del report.PixelData, report.Rows
    save_dataset(tmp_path / "dose.dcm", report)
    save_dataset(
        tmp_path / "localizer.dcm",
        create_dataset(np.zeros((9, 9), np.uint16), position=(0, 0, 0), series="1.9"),
    )

    image = read(tmp_path)
    assert (image.axes, image.spacing, image.units) == ("ZYX", (2, 0.5, 0.25), ("mm",) * 3)
    assert image.data.dtype == np.int16
    assert np.array_equal(image.data, VOLUME.astype(int) - 1024)
    assert np.allclose(image.affine @ (4, 2, 1, 1), (-11, -21, -1, 1))
    assert "localizer" in str(image.notes[0])


def test_rescale_slope_applies_per_slice(tmp_path):
    for z, slope in enumerate((0.5, 2)):
        save_dataset(
            tmp_path / f"{z}.dcm",
            create_dataset(VOLUME[z], position=(0, 0, z), RescaleSlope=slope, RescaleIntercept=1),
        )
    assert np.array_equal(read(tmp_path).data, VOLUME[:2] * [[[0.5]], [[2]]] + 1)


def test_gantry_tilt_shears_the_affine(tmp_path):
    directory = save_series(
        tmp_path / "ct", VOLUME, [0, 5, 10, 15], ImageOrientationPatient=[1, 0, 0, 0, 0.8, -0.6]
    )
    image = read(directory)
    assert image.spacing[0] == pytest.approx(4)
    write(tmp_path / "ct.nii", image)
    assert np.allclose(nibabel.load(tmp_path / "ct.nii").affine @ (0, 2, 3, 1), (-10, -20.8, 14.4, 1))


def test_non_uniform_slice_spacing_is_never_written_as_uniform(tmp_path):
    image = read(save_series(tmp_path / "ct", VOLUME, [0, 1, 2, 7]))
    assert (image.affine, image.units[0], image.voxel_size[0]) == (None, None, 5)
    with pytest.raises(InputError, match="non-uniform"):
        write(tmp_path / "ct.nii", image)
    write(tmp_path / "ct.tif", image)
    assert read(tmp_path / "ct.tif").slice_positions == (0, 1, 2, 7)
    assert b'PositionZ="7.0"' in (tmp_path / "ct.tif").read_bytes()


def test_series_at_equal_positions_are_stacked_and_others_need_an_index(tmp_path):
    save_series(tmp_path, VOLUME, range(4), SeriesNumber=9)
    save_series(tmp_path, VOLUME + 1, range(4), series="1.2.4", SeriesNumber=10)
    image = read(tmp_path)
    assert image.axes == "_ZYX"
    assert np.array_equal(image.data, [VOLUME, VOLUME + 1])

    save_series(tmp_path, VOLUME[:2], (20, 21), series="1.2.5", SeriesNumber=11)
    with pytest.raises(InputError, match="use series=0"):
        read(tmp_path)
    assert np.array_equal(read(tmp_path, series=1).data, VOLUME[:2])


@pytest.mark.parametrize("length", [0, 100, 140, 400, -20])
def test_truncated_slice_raises_with_its_name(tmp_path, length):
    save_series(tmp_path, VOLUME, range(4))
    path = (tmp_path / "1.2.3.1").rename(tmp_path / "last.dcm")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"last\.dcm"):
        read(tmp_path)


def test_enhanced_multiframe_geometry_comes_from_functional_groups(tmp_path):
    def create_groups(**sequences):
        item = Dataset()
        for keyword, elements in sequences.items():
            setattr(item, keyword, [Dataset()])
            item[keyword][0].update(elements)
        return item

    shared = create_groups(
        PixelMeasuresSequence={"PixelSpacing": [1, 2]},
        PlaneOrientationSequence={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
        PixelValueTransformationSequence={"RescaleSlope": 2, "RescaleIntercept": -5},
    )
    per_frame = [
        create_groups(PlanePositionSequence={"ImagePositionPatient": [0, 0, z]}) for z in (9, 6, 3, 0)
    ]
    dataset = create_dataset(
        VOLUME, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=per_frame
    )
    image = read(save_dataset(tmp_path / "a.dcm", dataset))
    assert (image.axes, image.spacing) == ("ZYX", (3, 1, 2))
    assert np.array_equal(image.data, 2.0 * VOLUME[::-1] - 5)


def test_compressed_cine_has_time_axis_and_color(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (5, 6, 8, 3), np.uint8)
    dataset = create_dataset(frames, photometric="RGB", FrameTime=40)
    dataset.compress(RLELossless)
    image = read(save_dataset(tmp_path / "cine.dcm", dataset))
    assert (image.axes, image.spacing[0], image.units[0], image.rgb) == ("TYXC", 40, "ms", True)
    assert np.array_equal(image.data, frames)


@pytest.mark.parametrize("syntax", [ImplicitVRLittleEndian, DeflatedExplicitVRLittleEndian])
def test_implicit_and_deflated_transfer_syntaxes_are_decoded(tmp_path, syntax):
    volume = np.tile(VOLUME, (1, 9, 9))
    dataset = create_dataset(volume)
    dataset.file_meta.TransferSyntaxUID = syntax
    assert np.array_equal(read(save_dataset(tmp_path / "a.dcm", dataset)).data, volume)


def test_palette_color_is_converted_to_rgb(tmp_path):
    dataset = create_dataset((VOLUME[0] % 2).astype(np.uint8), photometric="PALETTE COLOR")
    for index, color in enumerate(("Red", "Green", "Blue")):
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [2, 0, 16])
        setattr(dataset, f"{color}PaletteColorLookupTableData", np.array([index, 900], "<u2").tobytes())
    image = read(save_dataset(tmp_path / "a.dcm", dataset))
    assert np.array_equal(image.data, np.where(VOLUME[0, ..., None] % 2, 900, [0, 1, 2]))


def test_lossless_jpeg_is_decoded(tmp_path):
    from imagecodecs import jpeg8_encode

    dataset = create_dataset(VOLUME[0])
    dataset.PixelData = encapsulate(
        [bytes(jpeg8_encode(VOLUME[0], lossless=True, predictor=1, bitspersample=16))]
    )
    dataset.file_meta.TransferSyntaxUID = JPEGLosslessSV1
    assert np.array_equal(read(save_dataset(tmp_path / "a.dcm", dataset)).data, VOLUME[0])


def test_frame_count_beyond_file_size_raises(tmp_path):
    with pytest.raises(InputError, match="header"):
        read(save_dataset(tmp_path / "a.dcm", create_dataset(VOLUME, NumberOfFrames=2_000_000_000)))


def test_affine_of_real_tilted_ct_matches_slice_positions(shared_data):
    directory = shared_data / "files" / "dicom_ct_head"
    image, last_slice = read(directory), pydicom.dcmread(directory / "14.dcm")
    assert np.array_equal(image.data[13], last_slice.pixel_array)
    assert np.allclose((image.affine @ (0, 0, 13, 1))[:3] * (-1, -1, 1), last_slice.ImagePositionPatient)
    assert image.spacing[0] == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize("z_positions", [(0, 1), (2, 3), (2,)], ids=["repeat", "continuation", "one slice"])
@pytest.mark.parametrize(
    ("elements", "expected_cause"),
    [
        ({"PatientID": "Sancho"}, "patients"),
        ({"PatientName": "Sancho"}, "patients"),
        ({"StudyInstanceUID": "1.5"}, "studies"),
    ],
)
def test_slices_of_different_patients_or_studies_are_separate_series(
    tmp_path, z_positions, elements, expected_cause
):
    save_series(tmp_path / "a", VOLUME[:2], (0, 1), SeriesNumber=1)
    save_series(tmp_path / "b", VOLUME[2:][: len(z_positions)], z_positions, SeriesNumber=2, **elements)
    with pytest.raises(InputError, match=f"2 series of different {expected_cause}") as error_info:
        read(tmp_path)
    assert "Sancho" not in str(error_info.value)
    assert np.array_equal(read(tmp_path, series=0).data, VOLUME[:2])


def test_series_in_different_frames_of_reference_are_not_repeats(tmp_path):
    save_series(tmp_path, VOLUME, range(4), FrameOfReferenceUID="1.5")
    save_series(tmp_path, VOLUME, range(4), series="1.2.4", FrameOfReferenceUID="1.6")
    with pytest.raises(InputError, match="different frames of reference"):
        read(tmp_path)
