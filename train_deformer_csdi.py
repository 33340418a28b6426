"""Train a DEformer to fill the gaps in PhysioNet's series.

    nohup python3 train_deformer_csdi.py [JOB [GPU]] > csdi.log &

With no argument it runs the paper's settings as the job `csdi`, whose job file can then be edited.
"""

import deformer
from deformer import recipes
from deformer.errors import plain_errors
from deformer.training.job import Job


def main() -> None:
    with Job.from_command_line("csdi", default_job=recipes.text("paper/physionet")) as job:
        series = job.load_data()
        model = deformer.build_model(job.model_spec(series), job.settings.train.seed)
        deformer.train(job, deformer.SeriesTask(model, series, job.settings.train))
    print(
        "Fold {fold}, missing ratio {missing_ratio}, trained on {train_size} patients.".format(
            **series.protocol
        )
    )


if __name__ == "__main__":
    with plain_errors():
        main()
