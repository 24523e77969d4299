import os
import shutil

import pytest

from support.carmaker import StandIn


@pytest.fixture(scope="session")
def cm_samples(samples):
    return samples / "carmaker"


@pytest.fixture(scope="session")
def tclsh():
    if shutil.which("tclsh") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("tclsh is not installed")


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my [project] $x"
    (folder / "Data/TestRun").mkdir(parents=True)
    return folder


@pytest.fixture
def carmaker(tclsh, project):
    with StandIn(project) as stand_in:
        yield stand_in
