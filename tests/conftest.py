import shutil

import pytest

import fl_dp
from support import patients, study


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A private release with a model and a table. Tests must not change it."""
    source = study(synthetic={"method": "aim"})
    return fl_dp.run(source, tmp_path_factory.mktemp("run") / "release", patients(12_000))


@pytest.fixture
def copied(release, tmp_path):
    return shutil.copytree(release.path, tmp_path / "copy")
