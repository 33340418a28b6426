"""Train a DEformer on a table: power, gas or one of the Twenty Datasets.

nohup python3 train_deformer_tabular.py JOB [GPU] > ${DEFORMER_EXPERIMENTS_DIR}/JOB/train.log &
"""

import deformer
from deformer.errors import plain_errors
from deformer.training.job import Job


def main() -> None:
    with Job.from_command_line("tabular") as job:
        table = job.load_data()  # Or a Dataset of your own: see docs/python.md.
        model = deformer.build_model(job.model_spec(table), job.settings.train.seed)
        results = deformer.train(job, deformer.DensityTask(model, table, job.settings.train))
    for column, nll in results["test"].get("nll_by_column", {}).items():
        print(f"  {column}: {nll:.4f}")


if __name__ == "__main__":
    with plain_errors():
        main()
