import hashlib
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from lightning_gnn import ops
from lightning_gnn.ops.backends import reference

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already take all cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIGHTNING_GNN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def released_files_are_unchanged():
    """Fails every run of the tests in which a file of a release differs, is missing or is new.

    At a release, append its files' lines to ``released.sha256``. No line there ever changes.
    """
    tests = Path(__file__).parent
    expected = set((tests / "released.sha256").read_text().splitlines())

    def differences():
        files = [*tests.glob("formats/*/**/*"), *tests.glob("release/*/**/*")]
        lines = {
            f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.relative_to(tests).as_posix()}"
            for file in files
            if file.is_file() and file.suffix != ".pyc"
        }
        return sorted({line.split()[1] for line in lines ^ expected})

    assert not differences(), "Restore these files: a release's examples are never written again."
    yield
    assert not differences(), "A test wrote to these files. Give it a copy."


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    torch.manual_seed(0)


@pytest.fixture(params=["compiled", "portable"])
def path(request, monkeypatch):
    """Each back end of the ops, with chunks small enough that there are several."""
    monkeypatch.setattr(reference.sparse, "CHUNK_ELEMENTS", 64)
    if request.param == "compiled":
        yield
    else:
        with ops.portable():
            yield


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    """Copies a family of real data sets to a writable place, and returns that."""
    cache = tmp_path_factory.mktemp("data")

    def copy(family):
        source = Path(os.environ.get("LIGHTNING_GNN_DATA", "/nonexistent"), family)
        if not source.is_dir():
            pytest.skip(f"LIGHTNING_GNN_DATA does not name a folder that holds {family}/")
        for file in source.rglob("*"):
            if file.is_file():
                target = cache / family / file.relative_to(source)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
        return cache / family

    return copy
