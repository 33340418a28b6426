"""Train the ARDM variant, with one token per column, on a table. It takes the tabular script's job files.

nohup python3 train_deformer_tabular_ardm.py JOB [GPU] >> ${DEFORMER_EXPERIMENTS_DIR}/JOB/train.log &
"""

import deformer
from deformer.errors import plain_errors
from deformer.training.job import Job


def main() -> None:
    with Job.from_command_line("ardm") as job:
        table = job.load_data()
        deformer.train(job, deformer.DensityTask(job.build_model(table), table, job.settings.train))


if __name__ == "__main__":
    with plain_errors():
        main()
