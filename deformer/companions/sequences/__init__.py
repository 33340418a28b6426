"""What the R-Transformer trains on: pixels, piano rolls and text."""
