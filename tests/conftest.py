import os
from pathlib import Path

import pytest

from regionmill.methods import METHODS

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the labelled images in ../shared/data")
    return SHARED_DATA


@pytest.fixture(params=METHODS)
def method(request):
    """Each method in turn."""
    if request.param == "deep" and not os.environ.get("REGIONMILL_TEST_DOWNLOADS"):
        pytest.skip("deep downloads its backbone: set REGIONMILL_TEST_DOWNLOADS=1")
    return request.param
