"""Train a DEformer on a table: power, gas, one of the Twenty Datasets, or a file of your own.

nohup python3 train_deformer_tabular.py JOB [GPU] >> ${DEFORMER_EXPERIMENTS_DIR}/JOB/train.log &
"""

import deformer
from deformer.errors import plain_errors
from deformer.training.job import Job


def main() -> None:
    with Job.from_command_line("tabular") as job:
        # Or a Dataset of your own: see docs/python.md.
        table = deformer.load_table(job) if job.reads_table else job.load_data()
        model = job.build_model(table)
        task = deformer.TableTask if job.reads_table else deformer.DensityTask
        results = deformer.train(job, task(model, table, job.settings.train))
    if job.reads_table:
        print(deformer.TableModel(model, results).report())
    for column, nll in results["test"].get("nll_by_column", {}).items():
        print(f"  {column}: {nll:.4f}")


if __name__ == "__main__":
    with plain_errors():
        main()
