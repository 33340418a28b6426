"""Start a job's processes as torchrun does, but as forks of one that has imported torch already."""

import dataclasses
import multiprocessing
import os
import re
import runpy
import socket
import sys

import torch
import torch.distributed as dist
import yaml
from helpers import ROOT, made_up, write_job

from deformer import datasets

TIMEOUT = 300
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch._dynamo", "deformer.training.loop", "pytest"])
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
TUNED = {"recipe": "tuned", "width": 8, "dim_feedforward": 8, "num_layers": 1, "nhead": 2, "neighbours": 1}


@dataclasses.dataclass
class Outcome:
    codes: list[int]
    logs: list[str]
    errors: list[str]  # The lines that all processes wrote to standard error.


def write_tuned_job(folder, kind, model=None, **train):
    path = write_job(folder, kind, **train)
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"model": TUNED | (model or {})}))


def launch(count, folder, work, *arguments):
    """Run `work(*arguments)` in `count` processes whose command line names the job in `folder`."""
    outputs = [[folder.with_name(f"{rank}.{name}") for name in ("out", "err")] for rank in range(count)]
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": str(count)}
    shared |= LOOPBACK | {"TORCHELASTIC_USE_AGENT_STORE": "True"}
    processes = [
        FORKS.Process(target=_main, args=(shared | {"RANK": str(rank)}, folder, paths, work, arguments))
        for rank, paths in enumerate(outputs)
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(TIMEOUT)
        assert not any(process.is_alive() for process in processes), "a process hangs"
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
    # A fork's C++ log level was set before the job could choose it.
    errors = [
        line for _, err in outputs for line in err.read_text().splitlines() if not line.startswith("[W")
    ]
    errors = [line for line in errors if not line.startswith("[rank") or "]:[W" not in line]
    logs = [re.sub(r"\[Gloo\].*\n", "", out.read_text()) for out, _ in outputs]  # Torch 2.10 greets there.
    return Outcome([process.exitcode for process in processes], logs, errors)


def _main(environment, folder, paths, work, arguments):
    os.environ.update(environment, LOCAL_RANK=environment["RANK"])
    for number, path in enumerate(paths, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    torch.set_num_threads(1)
    sys.argv = ["script", str(folder)]
    work(*arguments)


def script(name, kind, sizes=(8, 5, 7)):
    datasets.load = lambda *_, **__: made_up(kind, sizes=sizes)
    runpy.run_path(str(ROOT / name), run_name="__main__")


if __name__ == "__main__":  # Under a real torchrun.
    script("train_deformer.py", "image")
