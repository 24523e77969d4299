import pytest

from simlog.logger.importers.importing import import_paths
from simlog.logger.ros.kernels import Kernel


@pytest.fixture
def imported(logs):
    """Imports what must become exactly one run, and returns it."""

    def run(paths, logs=logs, **options):
        (made,) = import_paths(paths, logs, **options).check().runs
        return made

    return run


@pytest.fixture(params=["interpreted", "compiled"], scope="module")
def both_kernels(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "compiling", request.param == "compiled")
        patch.setattr("simlog.logger.ros.kernels._MAX_INTERPRETED_S", float("inf"))
        yield
