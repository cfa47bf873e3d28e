"""All that can be checked of the GPU path on a CPU.

Triton's interpreter and the simulated device change torch for a whole process. So each file
``check_*.py`` runs in a pytest of its own. On a machine with a GPU, run
``pytest tests/gpu/check_kernels.py tests/gpu/check_sampling.py`` to check the compiled kernels.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from torch.utils import backend_registration

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs triton")]
CAN_SIMULATE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")


def passes(file, interpret):
    path = Path(__file__).with_name(file)
    variables = os.environ | {"TRITON_INTERPRET": str(int(interpret)), "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", path]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


def test_the_interpreted_kernels_give_the_dense_answers():
    passes("check_kernels.py", interpret=True)


def test_the_interpreted_sampler_draws_the_batches_of_the_cpu():
    passes("check_sampling.py", interpret=True)


def test_the_kernels_compile_for_an_a100_and_an_h100():
    passes("check_compilation.py", interpret=False)


@pytest.mark.skipif(not CAN_SIMULATE, reason="this torch cannot define a device in Python")
def test_every_part_runs_on_a_simulated_device():
    passes("check_simulated.py", interpret=True)
