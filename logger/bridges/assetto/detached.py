"""Processes that must outlive the one that starts them, to clean up after it."""

import subprocess
import sys


def start_detached(module: str, *arguments: object) -> "subprocess.Popen[bytes]":
    """Run a module, with pipes to and from it. Its input ends when this process does.

    It is detached from the console, so neither Ctrl+C nor closing that ends it. It starts outside
    the user's folder, from which Python would import a `queue.py` before its own.
    """
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        bufsize=0,
        cwd=sys.prefix,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=flags,
        start_new_session=True,
    )
