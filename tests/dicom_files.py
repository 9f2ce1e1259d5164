"""Writes small DICOM files that contain patient data."""

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, generate_uid

PATIENT_NAME = "Quixote"


def create_dataset(pixels, *, position=None, series="1.2.3", photometric="MONOCHROME2", **elements):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID = CTImageStorage, series
    dataset.PatientName = dataset.PatientID = PATIENT_NAME
    dataset.StudyDescription = dataset.SeriesDescription = PATIENT_NAME
    dataset.set_pixel_data(np.asarray(pixels), photometric, 8 * pixels.itemsize)
    dataset.SOPInstanceUID = generate_uid()
    if position is not None:
        dataset.ImagePositionPatient = list(position)
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.PixelSpacing = [0.5, 0.25]
    dataset.update(elements)
    return dataset


def save_dataset(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(directory, volume, z_positions, *, series="1.2.3", **elements):
    """Write one file for each slice, with file names and instance numbers in reverse position order."""
    for index, (plane, z) in enumerate(zip(volume, z_positions, strict=True)):
        instance_number = len(volume) - index
        dataset = create_dataset(
            plane, position=(10, 20, z), series=series, InstanceNumber=instance_number, **elements
        )
        save_dataset(directory / f"{series}.{instance_number}", dataset)
    return directory
