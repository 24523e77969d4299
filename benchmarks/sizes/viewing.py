"""The viewer, from its start until it has listed the runs or drawn one."""

from measuring import call, sizes
from viewer import SHOWN, WIDTH, copies, record

RUNS = {"small": 10, "usual": 1_000, "large": 10_000}
HOURS = {"small": 0.01, "usual": 0.8, "large": 8}


def serve(logs, arguments):
    code = f"with Viewer({str(logs)!r}, port=0) as viewer: Client(viewer).get({arguments})"
    return call(code, setup="from simlog import Viewer; from viewer import Client")


def measure(folder, size):
    copies(folder / "many" / "logs", RUNS[size])
    yield "`view`: listing", f"{RUNS[size]:,} runs", serve(folder / "many" / "logs", "'runs'")

    run = record(folder / "long" / "logs", HOURS[size])
    lines = f"'lines', run={run!r}, name={SHOWN}, width={WIDTH}"
    yield "`view`: first plot", f"{HOURS[size]:g} h", serve(folder / "long" / "logs", lines)


if __name__ == "__main__":
    sizes(measure)
