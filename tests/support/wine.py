"""Windows CPython under Wine and Xvfb, with this checkout as its simlog. See scripts/setup-wine.

Named mappings and windows are shared by all of a prefix, so one `Wine` uses it at a time.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

TESTS = Path(__file__).resolve().parents[1]
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOME = Path(os.environ.get("SIMLOG_WINE") or _CACHE / "simlog" / "wine")
OLDEST_PYTHON = HOME / "oldest/bin/python"

_BOOT = """import os, sys, traceback
try:
    sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"]
    os.add_dll_directory({libraries!r})
    from support.game_process import main
    main()
except BaseException:
    traceback.print_exc(file=open("crash.log", "w", buffering=1))
os._exit(70)
"""


class Unavailable(Exception):
    pass


def windows(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    def __init__(self, folder):
        if sys.platform != "linux" or not (HOME / "prng.done").exists():
            raise Unavailable("Wine is not set up: run scripts/setup-wine")
        self.folder = Path(folder)
        self._lock = FileLock(HOME / "in-use")
        self._lock.acquire()
        self._started = []
        self._paths = [self._package(), HOME / "site", TESTS]
        read, write = os.pipe()
        self._screen = subprocess.Popen(
            ["Xvfb", "-displayfd", str(write), "-screen", "0", "1400x900x24", "-nolisten", "tcp"],
            pass_fds=[write],
            stderr=subprocess.DEVNULL,
        )
        os.close(write)
        with os.fdopen(read) as number:
            self.display = f":{number.readline().strip()}"
        python = HOME / "python"
        self.env = {key: os.environ[key] for key in ("PATH", "HOME", "CI") if key in os.environ} | {
            "DISPLAY": self.display,
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(HOME / "prefix"),
            "WINEDEBUG": "-all",
            # Wine's own C runtime lacks functions that NumPy 2 needs.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b",
            "WINEPATH": ";".join(map(windows, [python, python / "Library/bin"])),
            "PYTHONPATH": ";".join(map(windows, self._paths)),
            "PYTHONPYCACHEPREFIX": windows(HOME / "pycache"),
            "NUMBA_CACHE_DIR": windows(HOME / "numba"),
            "OPENBLAS_NUM_THREADS": "1",
        }
        # It keeps the prefix up, which would otherwise boot again for every command.
        keeper = self.start("-c", "print(flush=True); input()", stdin=subprocess.PIPE)
        assert keeper.stdout.readline(), keeper.stderr.read()
        self._keeper = self._started.pop()

    def _package(self):
        """Links at a fixed place, so that what is compiled once stays valid."""
        package = HOME / "source/simlog"
        shutil.rmtree(package, ignore_errors=True)
        package.mkdir(parents=True)
        root = TESTS.parent
        parts = [root / name for name in ("logger", "schemas", "scenarios", "trainers")]
        for path in (*parts, *(root / "app").iterdir()):
            (package / path.name).symlink_to(path)
        return package.parent

    def start(self, *arguments, program=HOME / "python/python.exe", cwd=None, **options):
        """Start Windows Python. Paths among the arguments become Windows paths."""
        words = [windows(one) if isinstance(one, Path) else str(one) for one in arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            ["wine", str(program), *words],
            cwd=cwd or self.folder,
            env=self.env,
            text=True,
            errors="replace",
            **(pipes | options),
        )
        self._started.append(process)
        return process

    def python(self, *arguments, status=0, **options):
        """Run Windows Python to its end, and return all that it printed."""
        return finish(self.start(*arguments, **options), status)

    def simlog(self, *arguments, **options):
        return self.python("-m", "simlog", *arguments, **options)

    def install(self, folder, **options):
        """Make a GameFolder's acs.exe the stand-in. `options` go into its standin.json."""
        python = HOME / "python"
        shutil.copy(python / "python.exe", folder.game / "acs.exe")
        for library in python.glob("*.dll"):
            if not (link := folder.game / library.name).exists():
                link.symlink_to(library)
        paths = [folder.game, python / "Lib", python / "DLLs", *self._paths]
        (folder.game / "acs._pth").write_text("\n".join([*map(windows, paths), "import site\n"]))
        (folder.game / "sitecustomize.py").write_text(
            _BOOT.format(libraries=windows(python / "Library/bin"))
        )
        given = {"documents": windows(folder.documents), "port": folder.port}
        (folder.game / "standin.json").write_text(json.dumps(given | options))

    def start_game(self, folder):
        return self.start(program=folder.game / "acs.exe", cwd=folder.game)

    def end_started(self):
        while self._started:
            process = self._started.pop()
            process.kill()
            process.wait()

    def close(self):
        self.end_started()
        self._keeper.communicate("\n")
        # This prefix's server alone, with whatever a failed test left in it.
        subprocess.run(["wineserver", "-k"], env=self.env, check=False)
        subprocess.run(["wineserver", "-w"], env=self.env, check=False)
        self._screen.terminate()
        self._screen.wait()
        self._lock.release()


def finish(process, status=0):
    out, err = process.communicate(timeout=600)
    assert "Traceback" not in err, err
    assert process.returncode == status, out + err
    return out + err
