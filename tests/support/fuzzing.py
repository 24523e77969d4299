"""Seeded mutations of valid input, read in a process of their own under a cap on time and memory.

SIMLOG_FUZZ=20 runs twenty times as many rounds, and SIMLOG_FUZZ_SEED picks other mutations.
"""

import os
import pickle
import random
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import cloudpickle

from simlog import SimlogError

EDGES = [0, 1, 2**7, 2**8 - 1, 2**15, 2**16 - 1, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 2**62, 2**63]
WORDS = [b"0", b"-1", b"nan", b"1e999", b"9" * 30, b"\n", b'"', b"\0", b"\xff", b"[" * 5000]


def mutate(data, rng):
    """One to three flipped bits, cuts, splices, or numbers at the edge of their range."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        size = max(len(data), 1)
        # Headers and footers hold most of a format's lengths.
        near = min(int(rng.expovariate(1 / 200)), size - 1)
        at = rng.choice([rng.randrange(size), rng.randrange(size), near, size - 1 - near])
        span, width = int(2 ** rng.uniform(0, 10)), rng.choice([1, 2, 4, 4, 8])
        match rng.randrange(8):
            case 0 | 1 if data:
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                del data[at:]
            case 3:
                del data[at : at + span]
            case 4:
                start = rng.randrange(size)
                data[at:at] = data[start : start + span]
            case 5:
                data[at : at + width] = rng.choice(WORDS)
            case _:
                at -= at % rng.choice([1, width])
                value = rng.choice([*EDGES, -1, -rng.randrange(64), size + rng.randrange(-8, 8)])
                data[at : at + width] = (value % 256**width).to_bytes(width, "little")
    return bytes(data)


def fuzz(read, originals, rounds=200, *, change=mutate, cpu_s=10, memory_mb=1000):
    """Fail unless `read(data, folder)` returns or raises SimlogError for each mutated original.

    `folder` is new and empty each time. Each call may take `cpu_s` seconds of CPU, and the process
    may grow by `memory_mb`. `read` travels by cloudpickle, so define it inside the test. The
    originals must read without an error.
    """
    rounds = round(rounds * float(os.environ.get("SIMLOG_FUZZ", 1)))
    seed = int(os.environ.get("SIMLOG_FUZZ_SEED", 0))
    job = cloudpickle.dumps((read, list(originals), rounds, seed, change, cpu_s, memory_mb))
    last = Path(tempfile.mkdtemp(prefix="fuzz-")) / "last-input"
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-m", "support.fuzzing", last],
        input=job,
        capture_output=True,
        cwd=Path(__file__).parents[1],
        timeout=600 + rounds,
    )
    said = done.stderr.decode(errors="replace")[-4000:]
    late = "It ran out of time. " * (done.returncode == -signal.SIGPROF)
    assert done.returncode == 0, f"{late}Exit status {done.returncode} on {last}\n{said}"
    last.unlink()
    last.parent.rmdir()


def _work(last):
    read, originals, rounds, seed, change, cpu_s, memory_mb = pickle.load(sys.stdin.buffer)

    def attempt(data):
        last.write_bytes(data)
        with tempfile.TemporaryDirectory(dir=last.parent) as folder:
            read(data, Path(folder))

    def peak_mb():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    for data in originals:
        attempt(data)
    allowed_mb = peak_mb() + memory_mb
    # Libraries reserve far more than they touch, so the hard cap only stops a runaway.
    resource.setrlimit(resource.RLIMIT_DATA, (6 * 2**30 + memory_mb * 2**20,) * 2)
    for number in range(rounds):
        rng = random.Random(f"{seed}/{number}")
        data = change(rng.choice(originals), rng)
        signal.setitimer(signal.ITIMER_PROF, cpu_s)
        try:
            attempt(data)
        except SimlogError as error:
            assert error.problem and error.remedy, error
        signal.setitimer(signal.ITIMER_PROF, 0)
        assert peak_mb() <= allowed_mb, f"memory reached {peak_mb():.0f} MB"


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
