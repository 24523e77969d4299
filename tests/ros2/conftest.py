import os

import pytest

from support.ros import Network, Unavailable


@pytest.fixture
def ros(tmp_path):
    try:
        network = Network(tmp_path)
    except Unavailable as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
    with network:
        yield network
