"""The companions' commands: options only, as in deformer/cli.py."""

import typer

from deformer.companions.energy.cli import disaggregate
from deformer.companions.sequences.cli import continue_text
from deformer.companions.translation.cli import translate


def add_commands(app: typer.Typer) -> None:
    """Add each system's command to `deformer`."""
    app.command("continue")(continue_text)
    app.command()(disaggregate)
    app.command()(translate)
