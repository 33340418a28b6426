"""Run by table_peers.py, with the Python of an environment that has mostlyai-engine: FILE SEED COPIES.

Replaces a Parquet file with that many drawn completions of it.
"""

import sys

import pandas as pd
from mostlyai.engine import TabularARGN

MINUTES = 1  # Of training, at most: as much as DEformerImputer takes for the largest table.


def main(file: str, seed: str, copies: str) -> None:
    frame = pd.read_parquet(file)
    model = TabularARGN(max_training_time=MINUTES, value_protection=False, random_state=int(seed)).fit(frame)
    model.impute(pd.concat([frame] * int(copies), ignore_index=True)).to_parquet(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
