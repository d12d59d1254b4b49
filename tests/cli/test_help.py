import subprocess
import sys

from typer.testing import CliRunner

from mastwatch.cli import build_app


def listed(app):
    """Return the lines of `--help` in any order, since Typer lists a group of commands after the plain ones."""
    return sorted(CliRunner().invoke(app, ["--help"], env={"COLUMNS": "300"}).output.splitlines())


def test_help_lists_each_command_as_the_command_describes_itself():
    lines = listed(build_app(listing_only=True))
    assert lines == listed(build_app())
    assert any("Analyse recorded runs" in line for line in lines)


def test_help_loads_no_command():
    command = [sys.executable, "-X", "importtime", "-m", "mastwatch", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert [name for name in ("typer", "sqlalchemy", "pydantic") if f" {name}\n" in imports] == ["typer"]
