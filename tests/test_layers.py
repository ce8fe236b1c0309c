"""The layout that docs/architecture.md describes is the code's."""

import ast
import re
import tomllib

import pytest
from support import ROOT

LAYERS = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.M)


def imported_layers(layer):
    for path in (ROOT / layer).rglob("*.py"):
        depth = len(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                yield node.module.partition(".")[0]


def test_page_lists_every_folder():
    assert set(LAYERS) == {path.parent.name for path in ROOT.glob("*/__init__.py")}


@pytest.mark.parametrize("layer", LAYERS)
def test_folder_imports_only_from_those_above_it(layer):
    allowed = set(LAYERS[: LAYERS.index(layer)]) - ({"serve", "train"} if layer in ("train", "export") else set())
    found = set(imported_layers(layer))
    assert found <= allowed and ("core" in found or layer == "core")


def test_only_a_task_turns_probabilities_into_a_class():
    sources = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    assert {path.parent.name for path in sources if "argmax" in path.read_text()} == {"tasks"}


def test_server_install_is_this_release_with_fewer_of_its_dependencies():
    whole, server = (tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in (".", "server"))
    needed = {each for group in (server["dependencies"], *server["optional-dependencies"].values()) for each in group}
    assert server["version"] == f"{whole['version']}+server" and server["scripts"].items() < whole["scripts"].items()
    assert needed - set(whole["dependencies"]) == {"onnxruntime>=1.24"}
