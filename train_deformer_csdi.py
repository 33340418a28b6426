"""Train a DEformer to fill the gaps in PhysioNet's series.

    nohup python3 train_deformer_csdi.py [JOB [GPU]] > csdi.log &

With no argument it runs the settings below as the job `csdi`, whose job file can then be edited.
"""

import deformer
from deformer.errors import plain_errors
from deformer.training.job import Job

PAPER_JOB = """\
train:
  dataset: physionet
  missing_ratio: 0.1
  workers: 10
  learning_rate: 1.0e-5
  patience: 5
model:
  idx_embed_dim: 20
  mlp_layers: [128, 256, 512]
  nhead: 8
  dim_feedforward: 2048
  num_layers: 6
  dropout: 0.0
"""


def main() -> None:
    with Job.from_command_line("csdi", default_job=PAPER_JOB) as job:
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
