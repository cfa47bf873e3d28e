"""A program, command line or config that was written against a release keeps working."""

import json
import shutil
from pathlib import Path

import pytest
import release_interface as interface
import yaml

import lightning_gnn
from lightning_gnn import registry
from lightning_gnn.cli import main

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/names.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def released_stubs(release):
    return {path.stem: path.read_text() for path in release.glob("*.pyi")}


def released_names(release):
    return json.loads((release / "names.json").read_text())


def test_the_first_release_is_recorded():
    assert "7fca92e" in [folder.name for folder in RELEASES]


def test_no_name_member_or_argument_has_gone(release):
    assert interface.breaking_changes(released_stubs(release), interface.stubs()) == []


def test_every_name_can_be_imported_from_where_it_was(release):
    for module, source in released_stubs(release).items():
        for name in interface.griffe.visit(module, None, source).members:
            assert interface.resolve(f"{module}.{name}") is not None


def test_no_attribute_has_gone(release):
    for path, names in released_names(release)["attributes"].items():
        assert set(names.split()) - set(dir(interface.resolve(path)())) == set(), path


def test_no_command_or_flag_has_gone(release):
    for command, flags in released_names(release)["flags"].items():
        assert command in interface.COMMANDS
        assert set(flags) - set(interface.flags(command)) == set(), command


def test_each_plugin_name_and_its_printed_class_path_give_the_same_class(release):
    for group, paths in released_names(release)["class_paths"].items():
        for name, path in paths.items():
            assert interface.resolve(path) is registry.load(group, name)


def test_a_printed_config_keeps_its_values(release, capsys):
    def assert_contained(released, current):
        if not isinstance(released, dict):
            assert current == released
        for key, value in released.items() if isinstance(released, dict) else ():
            assert_contained(value, current[key])

    configs = sorted(release.glob("*.yaml"))
    assert configs
    for config in configs:
        with pytest.raises(SystemExit, match="0"):
            main(["fit", "--config", str(config), "--print_config"])
        released, current = map(yaml.safe_load, (config.read_text(), capsys.readouterr().out))
        for part in ("model", "data"):
            assert_contained(released[part], current[part])


@pytest.mark.parametrize(
    ("file", "old", "new", "reported"),
    [
        ("samplers/__init__.py", '    "FullSampler",\n', "", "FullSampler: Public object was"),
        ("encoders/base.py", "def passes(", "def sweeps(", "Encoder.passes: Public object was"),
        ("encoders/gcn.py", "weightless: bool", "plain: bool", "GCN.__init__: Parameter was"),
        ("encoders/gcn.py", "weightless: bool = False", "weightless: bool = True", None),
    ],
)
@pytest.mark.slow
def test_the_comparison_notices_a_break(file, old, new, reported):
    package = Path("lightning_gnn").resolve()
    shutil.copytree(lightning_gnn.__path__[0], package, ignore=shutil.ignore_patterns("__py*"))
    before, source = interface.stubs(package), (package / file).read_text()
    assert old in source
    (package / file).write_text(source.replace(old, new))
    changes = interface.breaking_changes(before, interface.stubs(package))
    assert any(reported in change for change in changes) if reported else changes == []
