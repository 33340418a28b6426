"""The companions' commands: options only, as in deformer/cli.py."""

import typer


def add_commands(app: typer.Typer) -> None:
    """Add each system's command to `deformer`."""
