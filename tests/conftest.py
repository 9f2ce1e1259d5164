from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Return the directory of real acquisitions, which is outside the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the third-party data in ../shared/data")
    return SHARED_DATA
