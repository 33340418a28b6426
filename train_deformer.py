"""Train a DEformer on images: mnist, cifar10, digits, or a folder or an array of your own.

nohup python3 train_deformer.py JOB [GPU] >> ${DEFORMER_EXPERIMENTS_DIR}/JOB/train.log &
"""

from dataclasses import replace

import deformer
from deformer import datasets
from deformer.errors import plain_errors
from deformer.training.job import Job


def main() -> None:
    with Job.from_command_line("image") as job:
        # Any Dataset of (N, height, width) or (N, 3, height, width) will do.
        images = deformer.load_images(job) if job.reads_file else job.load_data()
        model = job.build_model(images)
        task = deformer.DensityTask(model, images, job.settings.train)
        results = deformer.train(job, task)
    baseline = datasets.independent_nll(replace(images, test=images.test[task.test_rows]))
    print(f"Test NLL {results['test']['nll']:.2f} nats per image; independent pixels give {baseline:.2f}.")


if __name__ == "__main__":
    with plain_errors():
        main()
