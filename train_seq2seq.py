"""Train an encoder-decoder Transformer on patterns, multi30k, or two parallel text files of your own.

nohup python3 train_seq2seq.py JOB [GPU] >> ${DEFORMER_EXPERIMENTS_DIR}/JOB/train.log &
"""

import deformer
from deformer.companions.translation.job import TranslationJob
from deformer.errors import plain_errors


def main() -> None:
    with TranslationJob.from_command_line() as job:
        corpus = job.load_data()  # Or job.tokenise(Texts(...)) with pairs of your own: see docs/seq2seq.md.
        model = job.build_model(corpus)
        results = deformer.train(job, job.task(model, corpus))
        if job.processes.leads:
            job.report(model, corpus, results)


if __name__ == "__main__":
    with plain_errors():
        main()
