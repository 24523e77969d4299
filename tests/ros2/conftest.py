import pytest

from support.ros import PYTHONS


@pytest.fixture(params=PYTHONS)
def distro(request):
    return request.param
