import pytest
import torch

import simlog
from support import posts


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """These networks are too small to gain from threads, and other tests may need the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="package")
def dataset(tmp_path_factory):
    return posts.build(tmp_path_factory.mktemp("posts"), tags={"view": "bonnet"})


@pytest.fixture(scope="package")
def driver(dataset, tmp_path_factory, one_thread):
    settings = posts.SMALL | {"epochs": 10}
    return simlog.train(dataset, out=tmp_path_factory.mktemp("driver"), settings=settings)
