import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    """Real files that others recorded. They lie beside the checkout and are never committed."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "samples"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/samples is absent")
    return folder


@pytest.fixture(scope="session")
def field_logs(samples):
    return samples.with_name("field-logs")


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in `tmp_path`, so that `--logs` defaults to the `logs` fixture."""

    def run(*args, status=0):
        done = subprocess.run(
            [sys.executable, "-m", "simlog", *map(str, args)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def distro():
    """The release of ROS that `ros` runs. Parametrize it for others."""
    return "kilted"


@pytest.fixture
def ros(tmp_path, distro):
    """A network with nothing but loopback, for every process that starts ROS."""
    from support.ros import Network, Unavailable

    try:
        network = Network(tmp_path, distro=distro)
    except Unavailable as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
    with network:
        yield network
