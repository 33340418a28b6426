"""Keep freed memory for the next batch."""

import ctypes
import functools
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From malloc.h.


@functools.cache
def keep_freed_memory(kernels: int = 64) -> None:
    """By default glibc returns activations to the system after each step, and then takes a page fault for
    every 4 kB of the next: up to a third of a step on a CPU. Blocks above 32 MB are still returned."""
    # oneDNN would keep the kernels of a thousand shapes, which is hundreds of MB for series of many sizes.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(kernels))
    os.environ.setdefault("LRU_CACHE_CAPACITY", str(kernels))
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
