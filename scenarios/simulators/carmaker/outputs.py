"""The list of quantities that CarMaker stores, which it reads from a file as each run starts.

A sweep edits that file itself. `OutQuantsRestoreDefs` would put back the list as it was before
any script first changed it, and no command can undo a change once the connection is lost.
"""

import fnmatch
import re
import shutil
from pathlib import Path

from simlog.logger.fs.atomic import disk_errors, replacing
from simlog.logger.importers.carmaker.infofile import InfoFile
from simlog.logger.importers.carmaker.quantities import QUANTITIES, TIME

OUTPUTS = "Data/Config/OutputQuantities"
NEEDED = (TIME, *(names[0] for names in QUANTITIES.values()))
"""The quantities from which all standard channels come."""
_NOT_IN_STOCK = re.compile(r"Car\.(az|v[xyz]|tz|\w+Vel|WheelSpd_\w+)")
_FAST, _NORMAL = "DStore.Quantities.fast", "DStore.Quantities.normal"
_ADDED = "simlog.Added"  # In the list itself, so that it outlives a sweep that is killed.


def add_needed(path: Path) -> None:
    """Add the quantities that a list lacks, and note in it which they are."""
    file = InfoFile.read(path)
    if added := _complete(file):
        file[_ADDED] = " ".join([*file.text(_ADDED).split(), *added])
        _save(file, path)


def remove_added(path: Path) -> None:
    """Take out what any sweep added. All else stays as the user last saved it."""
    file = InfoFile.read(path)
    if added := file.text(_ADDED).split():
        file[_NORMAL] = [name for name in file.text(_NORMAL).splitlines() if name not in added]
        del file[_ADDED]
        _save(file, path)


def output_quantities(project: Path) -> tuple[list[str], bytes]:
    """The quantities missing from the project's output list (or the stock one), and a full list."""
    if (project / OUTPUTS).is_file():
        file = InfoFile.read(project / OUTPUTS)
        file["DStore.Format"] = "erg"
        return _complete(file), bytes(file)
    file = InfoFile()
    file.update({"FileIdent": "CarMaker-OutputQuantities 1", "DStore.Format": "erg"})
    for rate, seconds in (("fast", "0.001"), ("normal", "0.01"), ("slow", "0.1")):
        file[f"DStore.dt.{rate}"] = seconds
        file[f"DStore.Quantities.{rate}"] = NEEDED if rate == "normal" else []
    return list(filter(_NOT_IN_STOCK.fullmatch, NEEDED)), bytes(file)


def _complete(file: InfoFile) -> list[str]:
    """Append the needed quantities that no name or pattern covers, and return them."""
    patterns = [*file.text(_NORMAL).split(), *file.text(_FAST).split()]
    missing = [q for q in NEEDED if not any(fnmatch.fnmatchcase(q, p) for p in patterns)]
    file[_NORMAL] = [*file.text(_NORMAL).splitlines(), *missing]
    return missing


def _save(file: InfoFile, path: Path) -> None:
    with disk_errors(path), replacing(path.resolve()) as temporary:
        temporary.write_bytes(bytes(file))
        shutil.copymode(path, temporary)
