"""The test whether the outputs of an earlier run are up to date."""

from pathlib import Path

from ..core.execution import CancelEvent
from ..io.reading import read_result_record
from .digest import hash_inputs
from .job import DIGEST_KEY, RestorationJob


def find_outdated_reason(
    source: Path, output_path: Path, job: RestorationJob, cancel: CancelEvent | None
) -> str | None:
    """Return why the outputs are not the result of `job` on the present `source`, or None if they all are."""
    paths, digests = job.get_output_paths(output_path), {}
    for name, path in reversed(paths.items()):
        if not path.exists():
            return f"{path} is missing, and is written together with outputs that exist."
        if (record := read_result_record(path)) is None or record["content"] != name:
            return f"{path} exists, and has no record of being this output."
        if DIGEST_KEY not in record:
            return (
                f"{path} was written by version {record.get('version')} without a hash of its whole input, "
                "so it may be out of date."
            )
        digests[path] = record[DIGEST_KEY]
    expected_digest = job.compute_full_digest(hash_inputs([source], cancel))
    for path, digest in digests.items():
        if digest != expected_digest:
            return f"{path} was made from another input or with other options."
    return None
