"""Two machines, made of namespaces. They share a cable, and nothing else can be reached."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

NEAR, FAR = "10.77.0.1", "10.77.0.2"
_ENV = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}


@contextmanager
def _held(enter, options, script, *arguments):
    """New namespaces, in which `script` has run. Gives the id of a process in them."""
    command = [*enter, "unshare", *options, "sh", "-c", f"{script} && echo ready && exec cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, *arguments], env=_ENV, text=True, **pipes) as holder:
        if holder.stdout.readline() != "ready\n":
            pytest.skip(f"no namespaces: {holder.communicate()[1].strip()}")
        yield holder.pid


@contextmanager
def two_machines(private):
    """The words that start a command on each. On the far one, `private` is another, empty disk."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's namespaces")
    root = os.geteuid() == 0
    enter = ["nsenter", *([] if root else ["-U", "--preserve-credentials"]), "-n"]
    with ExitStack() as stack:
        pid = stack.enter_context(_held([], ["-n"] if root else ["-rn"], "ip link set lo up"))
        near = [*enter, "-t", str(pid)]
        script = (
            f"ip link set lo up && ip link add far type veth peer name near netns {pid} && "
            f'ip address add {FAR}/30 dev far && ip link set far up && mount -t tmpfs tmpfs "$0"'
        )
        pid = stack.enter_context(_held(near, ["-n", "-m"], script, private))
        script = f"ip address add {NEAR}/30 dev near && ip link set near up"
        subprocess.run([*near, "sh", "-c", script], env=_ENV, check=True)
        yield near, [*enter, "-m", "-t", str(pid)]
