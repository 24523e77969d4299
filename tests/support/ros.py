"""Real ROS 2 processes, in a network namespace that has nothing but loopback.

DDS discovery multicasts, so every process that starts ROS goes through `Network`.
"""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
PYTHONS = {"kilted": Path(sys.executable), "jazzy": TESTS.parent / ".venv-jazzy/bin/python"}
_SET_UP = "ip link set lo up && mount -t tmpfs tmpfs /dev/shm && echo ready && exec cat"
_HEARTBEATS = """<data_writer profile_name="eager" is_default_profile="true"><times>
<{0}><sec>0</sec><nanosec>30000000</nanosec></{0}>
</times></data_writer>"""
_FAST_DDS_NAMES = {
    "kilted": ("FASTDDS_DEFAULT_PROFILES_FILE", "heartbeat_period"),
    "jazzy": ("FASTRTPS_DEFAULT_PROFILES_FILE", "heartbeatPeriod"),
}
_ANNOUNCEMENTS = """<participant profile_name="quick" is_default_profile="true"><rtps><builtin>
<discovery_config><leaseAnnouncement><sec>0</sec><nanosec>200000000</nanosec></leaseAnnouncement>
</discovery_config></builtin></rtps></participant>"""


class Unavailable(Exception):
    pass


class Network:
    def __init__(self, folder, stock=False, distro="kilted"):
        """Unless `stock`, nodes announce themselves often: under load, two may miss for 3 s."""
        self.folder, self.distro = Path(folder), distro
        self._started = []
        if sys.platform != "linux" or importlib.util.find_spec("rclpy") is None:
            raise Unavailable("rclpy is not installed")
        if not PYTHONS[distro].exists():
            raise Unavailable(f"{distro} is not installed: run scripts/test")
        root = os.geteuid() == 0
        self._env = os.environ | {
            "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), os.getenv("PYTHONPATH")])),
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
            "ROS_HOME": str(self.folder / "ros"),
        }
        if distro != "kilted":  # Or it would load the libraries that this Python's wheels set up.
            self._env |= {"LD_LIBRARY_PATH": "", "_ROS_WHEELS_BOOTSTRAP_COMPLETE": ""}
        self._env |= {} if stock else self._profile("quick.xml", _ANNOUNCEMENTS)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = ["unshare", *([] if root else ["-r"]), "-n", "-m", "sh", "-c", _SET_UP]
        try:
            self._holder = subprocess.Popen(command, env=self._env, text=True, **pipes)
        except OSError as error:
            raise Unavailable(f"no network namespace: {error}") from None
        if self._holder.stdout.readline() != "ready\n":
            raise Unavailable(f"no network namespace: {self._holder.communicate()[1].strip()}")
        user = [] if root else ["-U", "--preserve-credentials"]
        self._enter = ["nsenter", "-t", str(self._holder.pid), *user, "-n", "-m"]

    @property
    def launch(self):
        """The words that start a command in this network, and its environment."""
        return [*self._enter, f"--wd={self.folder}"], self._env

    def start(self, *command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*self._enter, f"--wd={self.folder}", *map(str, command)],
            **({"env": self._env, "text": True} | pipes | options),
        )
        self._started.append(process)
        return process

    def python(self, *arguments, **options):
        return self.start(PYTHONS[self.distro], *arguments, **options)

    def source(self, workspace):
        """Give the processes that start from now on the packages in this folder."""
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
            self._env[name] = os.pathsep.join(filter(None, [str(workspace), self._env.get(name)]))

    def simlog(self, *arguments, like=None, **options):
        """`like` names a variant of rclpy in `ros_variants`."""
        module = ["support.ros_variants", like] if like else ["simlog"]
        return self.python("-m", *module, *arguments, **options)

    def record(self, *arguments, like=None):
        """Start `simlog record ros2`, and return once it says that it is ready."""
        return RecorderProcess(self.simlog("record", "ros2", *arguments, like=like))

    def peer(self, stock=False):
        """A node that publishes on request. Unless `stock`, it is acknowledged without delay."""
        env = self._env if stock else self.eager()
        return Peer(self.python("-m", "support.ros_peer", stderr=None, env=env))

    def eager(self):
        """The environment of a publisher that asks for acknowledgements often, not every 3 s."""
        heartbeats = _HEARTBEATS.format(_FAST_DDS_NAMES[self.distro][1])
        return self._env | self._profile("eager.xml", _ANNOUNCEMENTS + heartbeats)

    def _profile(self, name, text):
        path = self.folder / name
        if not path.exists():
            path.write_text(f'<profiles xmlns="http://www.eprosima.com">{text}</profiles>')
        return {_FAST_DDS_NAMES[self.distro][0]: str(path)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self._started, self._holder):
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                with suppress(OSError):
                    pipe.close()


class RecorderProcess:
    def __init__(self, process):
        self.process = process
        self.line = process.stdout.readline()
        assert self.line.startswith("Recording "), self.line + process.communicate()[1]
        self.id = self.line.partition(" run ")[2].partition(".")[0]

    def finish(self, status=0):
        self.out, self.err = self.process.communicate(timeout=120)
        assert "Traceback" not in self.err, self.err
        assert self.process.returncode == status, self.out + self.err

    def stop(self, number=signal.SIGINT, status=0):
        time.sleep(0.2)  # A best-effort message is not acknowledged, so nobody can wait for it.
        self.process.send_signal(number)
        self.finish(status)


class Peer:
    """Calls the methods of a `ros_peer.Publishers` in another process."""

    def __init__(self, process):
        self.process = process

    def send(self, method, *arguments, **options):
        print(json.dumps([method, arguments, options]), file=self.process.stdin, flush=True)

    def reply(self):
        return json.loads(self.process.stdout.readline())

    def __getattr__(self, method):
        def call(*arguments, **options):
            self.send(method, *arguments, **options)
            return self.reply()

        return call
