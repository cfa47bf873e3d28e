"""Print pip's constraints that pin the package's dependencies and extras to their lower bounds."""

import re
import tomllib
from pathlib import Path

# conda-forge gives these, with the compiled extensions that must match them.
FROM_CONDA = {"torch", "torch_geometric", "pyg-lib", "torch-sparse"}
FOR_USERS = ("search", "recipes", "sql", "serve", "onnx")

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [line for extra in FOR_USERS for line in project["optional-dependencies"][extra]]
for requirement in [*project["dependencies"], *extras]:
    bound = re.match(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", requirement)
    assert bound, f"{requirement} has no lower bound."
    if bound[1] not in FROM_CONDA:
        major, minor = f"{bound[2]}.0".split(".")[:2]  # with its bug fixes
        print(f"{bound[1]}=={major}.{minor}.*")
