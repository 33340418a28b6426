"""The time and the peak memory of a whole Python process."""

import resource
import subprocess
import sys
import time


def timed(*words: object, status: int = 0) -> tuple[float, float]:
    """Seconds and GB of `python WORDS`, which must end with this status."""
    # Through a small process, because Linux starts a child's peak at its parent's size.
    ended = subprocess.run([sys.executable, __file__, *map(str, words)], capture_output=True, text=True)
    if ended.returncode != status:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{ended.stderr}")
    seconds, gigabytes = map(float, ended.stdout.split())
    return seconds, gigabytes


def command(label: str, *words: object) -> None:
    print("| {} | {:.1f} s, {:.1f} GB |".format(label, *timed("-m", "deformer", *words)), flush=True)


if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.call([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(time.perf_counter() - start, peak / (2**30 if sys.platform == "darwin" else 2**20))
    sys.exit(status)
