"""The folder of `sim_to_real`, which knows what it wrote, and so what its user has edited."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from simlog.logger.fs.atomic import disk_errors, replacing
from simlog.logger.fs.outputs import refuse_foreign_folder
from simlog.schemas.errors import SimlogError
from simlog.schemas.model import MANIFEST
from simlog.schemas.progress import Notify
from simlog.trainers.folder import Model, digest

RECORD = "sim-to-real.json"
_OF_FIT_CAR = r"car\.toml|car-report\.html"


class Workspace:
    def __init__(self, folder: Path, force: bool, notify: Notify) -> None:
        self.folder, self.force, self._notify = folder, force, notify
        self._written: dict[str, str] = {}
        if not (path := folder / RECORD).is_file():
            refuse_foreign_folder(folder, "folder of sim-to-real", ignored=_OF_FIT_CAR)
            return
        try:
            self._written = dict(json.loads(path.read_bytes())["written"])
        except (ValueError, LookupError, TypeError):
            notify(f"{path} is damaged, so every file there counts as edited")

    def write(self, name: str, text: str) -> Path:
        """Write a file, unless the user has edited it."""
        path, data = self.folder / name, text.encode()
        with disk_errors(path):
            present = digest(path.read_bytes()) if path.exists() else None
            if present not in (None, digest(data), self._written.get(name)) and not self.force:
                self._notify(f"keeping {path}, which you have edited")
                return path
            self._note(name, present or "")  # The record is there before any other file.
            with replacing(path) as temporary:
                temporary.write_bytes(data)
        self._note(name, digest(data))
        return path

    def model(self, name: str, train: Callable[[Path, bool], Model]) -> Model:
        """Call `train(out, force)`. It may replace only a model that this command trained."""
        out = self.folder / name
        with self.own_remedy(name):
            try:
                model = train(out, False)
            except SimlogError as error:
                if "--force" not in error.remedy or not (self.force or self._is_own(name)):
                    raise
                model = train(out, True)
        self._note(name, model.digest())
        return model

    @contextmanager
    def own_remedy(self, name: str) -> Iterator[None]:
        """A step may suggest its --force, but that of this command replaces much more."""
        try:
            yield
        except SimlogError as error:
            if "--force" not in error.remedy:
                raise
            raise SimlogError(
                error.problem.replace("nothing was written", "it was kept"),
                f"Move or delete {self.folder / name}, and run this again. --force replaces it "
                "too, along with every file there that you have edited.",
            ) from None

    def _is_own(self, name: str) -> bool:
        if not (self.folder / name / MANIFEST).is_file():
            return False
        manifest = Model(self.folder / name).manifest
        return manifest.status != "done" or manifest.weights_digest == self._written.get(name)

    def _note(self, name: str, written: str) -> None:
        self._written[name] = written
        with disk_errors(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(self.folder / RECORD) as temporary:
                temporary.write_text(json.dumps({"written": self._written}, indent=1), "utf-8")
