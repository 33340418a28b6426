"""Train TAB-VAE, or one of its baselines, to split a house's mains power into appliances.

    nohup python3 train_tab_vae.py JOB [GPU] >> tab_vae.log &

docs/tab-vae.md describes the job file.
"""

import deformer
from deformer.companions.energy.job import EnergyJob
from deformer.errors import plain_errors


def main() -> None:
    with EnergyJob.from_command_line() as job:
        houses = job.load_data()
        model = job.build_model(houses)
        results = deformer.train(job, job.task(model, houses))
        if job.processes.leads:
            job.report(model, houses, results)


if __name__ == "__main__":
    with plain_errors():
        main()
