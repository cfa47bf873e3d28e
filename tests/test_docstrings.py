"""The examples in the docstrings run, and print what they show."""

import doctest
import pkgutil
from importlib import import_module

import pytest

import lightning_gnn

NAMES = [module.name for module in pkgutil.walk_packages(lightning_gnn.__path__, "lightning_gnn.")]
EXAMPLES = [
    example
    for name in NAMES
    if not name.endswith("__main__")
    for example in doctest.DocTestFinder().find(import_module(name))
    if example.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_prints_what_it_shows(example):
    report = []
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not result.failed, "".join(report)
