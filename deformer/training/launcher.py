"""Whether torchrun started this process. Only if it did is torch imported here."""

import functools
import os

from deformer.training.processes import Processes


@functools.cache
def launched() -> Processes:
    """This process, and any that were launched with it."""
    if int(os.environ.get("WORLD_SIZE") or 1) < 2 or "RANK" not in os.environ:
        return Processes()
    # Or torch warns of unused options, and follows a lost process with pages of C++ frames.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    from deformer.training.distributed import Ranks

    return Ranks()
