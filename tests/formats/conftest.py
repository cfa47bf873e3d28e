import shutil
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path):
    """Gives a copy of a folder of released examples, so that no test writes to the original."""
    return lambda name: Path(shutil.copytree(Path(__file__).with_name(name), tmp_path / name))
