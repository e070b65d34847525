from pathlib import Path

import pytest

import counterlens as cl


@pytest.fixture(scope="session")
def reference():
    folder = Path(__file__).parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the published corpora and checkpoints are not in ../shared/reference")
    return folder


@pytest.fixture(scope="session")
def dyck1():
    return cl.language("dyck1")


@pytest.fixture(scope="session")
def shuffle2():
    return cl.language("shuffle2")


@pytest.fixture(scope="session")
def trained_dyck1(dyck1):
    return cl.train(dyck1, seed=0)


@pytest.fixture(scope="session")
def trained_shuffle2(shuffle2):
    return cl.train(shuffle2, seed=0)


@pytest.fixture(scope="session")
def tracr_dyck1(dyck1):
    return cl.compile_tracr(dyck1, max_len=50)


@pytest.fixture(scope="session")
def tracr_shuffle2_next(shuffle2):
    return cl.compile_tracr(shuffle2, max_len=50, task="next")
