"""What can be checked of `deploy/` without Docker."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_the_image_gets_what_pip_installs_and_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = [each.rstrip("*") for each in project["tool"]["setuptools"]["packages"]["find"]["include"]]
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    # Docker obeys the last rule that matches a path.
    assert rules[0] == "*" and rules[-1] == "**/.venv"
    kept = {rule[1:] for rule in rules if rule.startswith("!")}
    assert kept == {*packages, "pyproject.toml", "requirements.txt", project["project"]["readme"]}
