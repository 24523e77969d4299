"""Windows CPython under Wine and Xvfb, with a wheel of this checkout. See scripts/setup-wine.

Named mappings and windows are shared by all of a prefix, so one `Wine` uses it at a time.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from filelock import FileLock

from support.game_folder import until

TESTS = Path(__file__).resolve().parents[1]
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOME = Path(os.environ.get("SIMLOG_WINE") or _CACHE / "simlog" / "wine")
OLDEST_PYTHON = HOME / "oldest/bin/python"

_VJOY = (
    r"HKLM\SOFTWARE\Microsoft\Windows\CurrentVersion\Uninstall"
    r"\{8E31F76F-74C3-47F1-9550-E041EEDC5FBB}_is1"
)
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


def build_wheel(folder):
    """From a copy, since a build takes in whatever an earlier one left in the checkout."""
    source = folder / "source"
    for name in ("app", "logger", "scenarios", "schemas", "trainers"):
        shutil.copytree(TESTS.parent / name, source / name, ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(TESTS.parent / name, source)
    command = [sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "-o", folder, source]
    subprocess.run(command, check=True)
    return next(folder.glob("*.whl"))


class Wine:
    def __init__(self, folder):
        if sys.platform != "linux" or not (HOME / "prng.done").exists():
            raise Unavailable("Wine is not set up: run scripts/setup-wine")
        self.folder = Path(folder)
        self._lock = FileLock(HOME / "in-use")
        self._lock.acquire()
        self._started = []
        self.wheel = build_wheel(self.folder / "wheel")
        self._paths = [self._unpack(), HOME / "site", TESTS]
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
            "KMP_AFFINITY": "disabled",  # Wine lacks the calls that PyTorch's OpenMP makes for it.
        }
        # It keeps the prefix and its desktop up. A command that started them would pass its pipes
        # on to them, and so would never seem to end.
        stay = "import ctypes; print(ctypes.windll.user32.GetDesktopWindow(), flush=True); input()"
        keeper = self.start("-c", stay, stdin=subprocess.PIPE)
        assert keeper.stdout.readline(), keeper.stderr.read()
        self._keeper = self._started.pop()

    def _unpack(self):
        """At a fixed place, and only what has changed, so that compiled code stays valid."""
        place = HOME / "installed"
        with zipfile.ZipFile(self.wheel) as wheel:
            wanted = {place / name: wheel.read(name) for name in wheel.namelist()}
        for path in [*place.rglob("*")]:
            if path.is_file() and wanted.get(path) != path.read_bytes():
                path.unlink()
        for path, content in wanted.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        return place

    def start(self, *arguments, program=HOME / "python/python.exe", cwd=None, env=None, **options):
        """Start Windows Python. Paths among the arguments become Windows paths."""
        words = [windows(arg) if isinstance(arg, Path) else str(arg) for arg in arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            ["wine", str(program), *words],
            cwd=cwd or self.folder,
            env=env or self.env,
            encoding="cp1252",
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

    def new_environment(self, folder):
        """A virtual environment, in which pip installs the wheel. Returns `start`'s options for its
        simlog.exe. The dependencies are those that setup-wine fetched.
        """
        clean = {key: value for key, value in self.env.items() if key != "PYTHONPATH"}
        self.python("-m", "venv", "--without-pip", folder, env=clean)
        (folder / "Lib/site-packages/fetched.pth").write_text(windows(HOME / "site"))
        (pip,) = HOME.glob("python/Lib/ensurepip/_bundled/pip-*.whl")
        words = "install", "--no-index", "--no-compile", f"{windows(self.wheel)}[train]"
        self.python(pip / "pip", *words, program=folder / "Scripts/python.exe", env=clean)
        return {"program": folder / "Scripts/simlog.exe", "env": clean}

    def install_vjoy(self, folder):
        """Build vjoy.c as vJoy's DLL, and enter it where vJoy's installer does."""
        (folder / "x64").mkdir(parents=True)
        code, dll = folder / "vjoy.o", folder / "x64/vJoyInterface.dll"
        flags = "-c -mabi=ms -fPIE -fno-ident -fno-stack-protector -fno-asynchronous-unwind-tables"
        subprocess.run(["gcc", *flags.split(), "-o", code, TESTS / "support/vjoy.c"], check=True)
        names = re.findall(r"^\w+ (\w+)\(.*{", (TESTS / "support/vjoy.c").read_text(), re.MULTILINE)
        (exports := folder / "vjoy.def").write_text("\n".join(["EXPORTS", *names, ""]))
        kernel = HOME / "prefix/drive_c/windows/system32/kernel32.dll"
        link = "ld", "-m", "i386pep", "--shared", "--entry", "0", "-o", dll, code, exports, kernel
        subprocess.run(link, check=True)
        self.python("add", _VJOY, "/f", "/v", "InstallLocation", "/d", folder, program="reg")

    def start_game(self, folder):
        """Returns once it shows its window."""
        before = len(folder.starts())
        game = self.start(program=folder.game / "acs.exe", cwd=folder.game)
        until(lambda: len(folder.starts()) > before or game.poll() is not None)
        assert game.poll() is None, [path.read_text() for path in folder.game.glob("crash.log")]
        return game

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
