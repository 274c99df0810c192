import os

import pytest

from benchmarks.common import DATA
from regionmill.methods import METHODS


@pytest.fixture(scope="session")
def shared_data():
    if not DATA.is_dir():
        pytest.skip("needs the labelled images in $REGIONMILL_DATA")
    return DATA


@pytest.fixture(params=METHODS)
def method(request):
    """Each method in turn."""
    if request.param == "deep" and not os.environ.get("REGIONMILL_TEST_DOWNLOADS"):
        pytest.skip("deep downloads its backbone: set REGIONMILL_TEST_DOWNLOADS=1")
    return request.param
