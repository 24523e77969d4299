import itertools
import os
import subprocess
import sys
import time

import psutil
import pytest

from simlog.logger.workers import WorkerDiedError, Workers, map_items
from simlog.schemas.errors import DiskError, UsageError


@pytest.mark.parametrize("count", [0, 2])
def test_each_item_has_its_own_outcome(count):
    class Awkward(Exception):
        def __init__(self, one, two):
            super().__init__("cannot be unpickled")

    def work(n):
        if n == 1:
            raise DiskError("full", "Free some.")
        if n == 2:
            raise Awkward(1, 2)
        return sys.exit(3) if n == 3 else n * n

    done = list(map_items(work, range(6), workers=count, ordered=True))
    assert [one.value for one in done] == [0, None, None, None, 16, 25]
    with pytest.raises(DiskError, match="Free some"):
        done[1].result()
    assert "cannot be unpickled" in str(done[2].error)
    assert "in work" in done[2].trace
    assert "sys.exit(3)" in str(done[3].error)


def test_a_dying_worker_takes_down_only_its_item():
    done = map_items(lambda n: os._exit(7) if n in (3, 4) else n, range(20), workers=2)
    errors = {one.item: one.error for one in done}
    assert sorted(errors) == list(range(20))
    assert {n for n, error in errors.items() if error} == {3, 4}
    assert isinstance(errors[3], WorkerDiedError)
    assert "exit status 7" in str(errors[3])


def test_results_come_as_they_finish_or_in_order(tmp_path):
    def work(n):
        while n == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return os.getpid()

    with Workers(2) as pool:
        results = pool.map(work, range(30))
        assert sorted(one.item for one in itertools.islice(results, 29)) == list(range(1, 30))
        (tmp_path / "go").touch()
        assert next(results).item == 0
        again = list(pool.map(work, range(30), ordered=True))
    assert [one.item for one in again] == list(range(30))
    assert not any(psutil.pid_exists(one.value) for one in again)


@pytest.mark.parametrize("ordered", [False, True])
def test_items_are_taken_only_as_there_is_room(ordered):
    items = itertools.count()
    with Workers(2) as pool:
        assert len(list(itertools.islice(pool.map(abs, items, ordered), 50))) == 50
    assert next(items) <= 50 + 8


def test_a_script_needs_no_main_guard_and_workers_leave_its_output_alone(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys\nfrom simlog.logger.workers import map_items\n"
        "assert not {'numpy', 'pydantic', 'cloudpickle', 'distributed'} & set(sys.modules)\n"
        "def double(n):\n    print('noise')\n    return 2 * n\n"
        "print(sum(one.result() for one in map_items(double, range(5))))"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr.count("noise")) == ("20\n", 5)


def test_a_wrong_count_is_refused():
    with pytest.raises(UsageError):
        Workers(-1)
