"""The patient, study and frame of reference of DICOM images, which must match for them to be combined."""

from collections.abc import Iterable
from typing import NamedTuple


class DicomIdentity(NamedTuple):
    """Hashes of the identifying attributes. They are valid within one process, and are never stored."""

    patient: int
    study: int
    frame_of_reference: int


_PLURAL_NAMES = ("patients", "studies", "frames of reference")


def find_identity_conflict(identities: Iterable[DicomIdentity | None]) -> str | None:
    """Return the plural name of the first field that differs, such as "patients". None is not compared."""
    fields = zip(*filter(None, identities), strict=True)
    return next(
        (name for name, hashes in zip(_PLURAL_NAMES, fields, strict=False) if len(set(hashes)) > 1), None
    )
