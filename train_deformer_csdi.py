"""Train a DEformer to fill the gaps in PhysioNet's series, or in a file of your own.

    nohup python3 train_deformer_csdi.py [JOB [GPU]] >> csdi.log &

With no argument it runs the paper's settings as the job `csdi`, whose job file can then be edited.
"""

import deformer
from deformer import recipes
from deformer.errors import plain_errors
from deformer.training.job import Job


def main() -> None:
    with Job.from_command_line("csdi", default_job=recipes.text("paper/physionet")) as job:
        series = deformer.load_table(job) if job.reads_file else job.load_data()
        model = job.build_model(series)
        task = deformer.TimelineTask if job.reads_file else deformer.SeriesTask
        results = deformer.train(job, task(model, series, job.settings.train))
    if job.reads_file:
        print(deformer.TimeSeriesModel(model, results).report())
    else:
        protocol = "Fold {fold}, missing ratio {missing_ratio}, trained on {train_size} patients."
        print(protocol.format(**series.protocol))


if __name__ == "__main__":
    with plain_errors():
        main()
