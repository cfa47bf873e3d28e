"""Describe the public interface, so that today's can be compared with a release's.

At a release, record it with ``python tests/release_interface.py tests/release/COMMIT``.
"""

import contextlib
import io
import json
import re
import sys
from importlib import import_module
from pathlib import Path

import griffe

import lightning_gnn
from lightning_gnn import registry
from lightning_gnn.cli import COMMANDS, main

PACKAGE = "lightning_gnn"
# A stored file holds resolved values, so a default may change without breaking a program.
HARMLESS = {
    griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT,
    griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE,
}


def stubs(root=None):
    """By module, the source of a stub with all that its ``__all__`` names.

    A stub lists inherited members and says nothing of where a name is defined, so it does not
    change when code moves to another file or base class.
    """
    root = root or Path(lightning_gnn.__file__).parent
    package = griffe.load(root.name, search_paths=[root.parent], allow_inspection=False)
    modules = [module for module in _walk(package) if module.exports]
    public = {_target(module[name]).path for module in modules for name in module.exports}
    return {
        module.path: "\n".join(
            line
            for name in sorted(module.exports)
            for line in _stub(name, _target(module[name]), public)
        )
        + "\n"
        for module in modules
    }


def breaking_changes(released, current):
    """What would break a program that was written against the ``released`` stubs."""
    changes = []
    for name, source in released.items():
        old, new = (griffe.visit(name, None, code) for code in (source, current.get(name, "")))
        changes += [
            f"{change.obj.path}: {change.kind.value} ({change.old_value})"
            for change in griffe.find_breaking_changes(old, new)
            if change.kind not in HARMLESS and not _is_inherited_from_a_library(change)
        ]
    return changes


def flags(command):
    """The flags that a command's help lists."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
        main([command, "--help"])
    options = re.findall(r"^  (-\S.*?)(?:  |$)", printed.getvalue(), re.MULTILINE)
    listed = {flag for line in options for flag in re.findall(r"(?<!\S)--[\w.]+", line)}
    return sorted(flag for flag in listed if not flag.startswith("--trainer."))  # Lightning's own


def class_paths():
    """By group and plugin name, the class path that ``--print_config`` writes."""
    return {
        group: {
            point.name: f"{point.load().__module__}.{point.load().__qualname__}"
            for point in points
            if registry.package_of(point) == "lightning-gnn"
        }
        for group, points in registry.installed().items()
    }


def attributes():
    """By class path, the attributes of an instance. griffe misses those of ``a, b = ...``."""
    classes = [lightning_gnn.GraphModule, lightning_gnn.GraphDataModule]
    classes += [resolve(path) for paths in class_paths().values() for path in paths.values()]
    names = {}
    for cls in classes:
        with contextlib.suppress(TypeError, lightning_gnn.InputError):  # it needs arguments
            public = sorted(name for name in vars(cls()) if not name.startswith("_"))
            names[f"{cls.__module__}.{cls.__qualname__}"] = " ".join(public)
    return names


def resolve(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def _is_inherited_from_a_library(change):
    """A class may stop overriding a method of Lightning or torch, which griffe does not load."""
    if change.kind is not griffe.BreakageKind.OBJECT_REMOVED or not change.obj.parent.is_class:
        return False
    bases = resolve(change.obj.parent.path).__mro__
    return any(change.obj.name in vars(base) for base in bases if PACKAGE not in base.__module__)


def _walk(module):
    yield module
    for member in module.members.values():
        if not member.is_alias and member.is_module:
            yield from _walk(member)


def _target(member):
    return member.final_target if member.is_alias else member


def _stub(name, member, public):
    if member.is_function:
        return [f"def {name}({_parameters(member.parameters)}): ..."]
    if not member.is_class:
        return [f"{name}: object"]
    ancestors = [member, *member.mro()]
    bases = {base.name for base in member.mro() if base.path in public}
    bases |= {
        base.canonical_name
        for ancestor in ancestors
        for base in ancestor.bases
        if not base.canonical_path.startswith((PACKAGE, "abc."))
    }
    body = [
        line
        for key, inner in sorted(member.all_members.items())
        if not key.startswith("_") or (key.endswith("__") and _target(inner).is_function)
        if key not in ("__post_init__", "__init_subclass__", "__getstate__", "__setattr__")
        for line in _stub(key, _target(inner), public)
    ]
    header = f"class {name}({', '.join(sorted(bases))}):" if bases else f"class {name}:"
    return [header, *(f"    {line}" for line in body or ["..."])]


def _parameters(parameters):
    kinds, words = griffe.ParameterKind, []
    for parameter in parameters:
        if parameter.kind is kinds.var_positional:
            words.append(f"*{parameter.name}")
            continue
        by_name = parameter.kind in (kinds.keyword_only, kinds.var_keyword)
        if by_name and not any(word.startswith("*") for word in words):
            words.append("*")
        if parameter.kind is kinds.var_keyword:
            # Beside a real ``**options``, griffe would let any named argument go.
            words.append("any_keywords=...")
        else:
            words.append(parameter.name + ("" if parameter.required else "=..."))
    return ", ".join(words)


def record(folder):
    folder.mkdir(parents=True)  # a recorded release is never written again
    for name, source in stubs().items():
        (folder / f"{name}.pyi").write_text(source)
    names = {
        "flags": {command: flags(command) for command in COMMANDS},
        "class_paths": class_paths(),
        "attributes": attributes(),
    }
    (folder / "names.json").write_text(json.dumps(names, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
