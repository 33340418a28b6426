"""Train an R-Transformer: pixel-mnist, nottingham, jsb, ptb-char, ptb-word, or a text file of your own.

nohup python3 train_r_transformer.py JOB [GPU] >> ${DEFORMER_EXPERIMENTS_DIR}/JOB/train.log &
"""

import deformer
from deformer.companions.sequences.job import SequenceJob
from deformer.errors import plain_errors


def main() -> None:
    with SequenceJob.from_command_line() as job:
        sequences = job.load_data()  # Or your own tunes: see docs/r-transformer.md.
        model = job.build_model(sequences)
        results = deformer.train(job, job.task(model, sequences))
        if job.processes.leads:
            job.report(model, sequences, results)


if __name__ == "__main__":
    with plain_errors():
        main()
