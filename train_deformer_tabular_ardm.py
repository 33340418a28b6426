"""Train the ARDM variant, with one token per column, on a table. It takes the tabular script's job files.

nohup python3 train_deformer_tabular_ardm.py JOB [GPU] > ${DEFORMER_EXPERIMENTS_DIR}/JOB/train.log &
"""

import deformer
from deformer.errors import plain_errors
from deformer.training.job import Job


def main() -> None:
    with Job.from_command_line("ardm") as job:
        settings, table = job.settings.train, job.load_data()
        ardm = deformer.build_model(job.model_spec(table), settings.seed)
        deformer.train(job, deformer.DensityTask(ardm, table, settings))


if __name__ == "__main__":
    with plain_errors():
        main()
