import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import simlog
from simlog.viewer.application import STATIC
from support.runs import drive, sim, store, ticks
from support.sweeps import started, until

TOKEN = "0123456789abcdef"


def open_websocket(api, path="/api/changes", **options):
    connection = socket.create_connection(("127.0.0.1", api.viewer.port))
    return connect(f"ws://127.0.0.1:{api.viewer.port}{path}", sock=connection, **options)


def test_the_command_listens_on_loopback_alone_and_stops_cleanly(tmp_path, cli):
    with started(tmp_path, "simlog", "view", "--port", 0) as process:
        port = int(re.search(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())[1])
        server = psutil.Process(process.pid)
        listening = [c.laddr for c in server.net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]
        assert "Choose another --port" in cli("view", "--port", port, status=1).stderr
        if sys.platform != "win32":
            assert server.nice() >= 10
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (0, "")
    assert not (tmp_path / "logs").exists()


def test_binding_elsewhere_is_refused_without_a_good_token(cli, logs):
    assert "needs a token" in cli("view", "--host", "0.0.0.0", status=2).stderr
    with pytest.raises(simlog.SimlogError, match="needs a token"):
        simlog.Viewer(logs, host="")
    with pytest.raises(simlog.SimlogError, match="too short"):
        simlog.Viewer(logs, token="abc")


@pytest.mark.parametrize(
    "header",
    [
        {"Host": "other.invalid"},
        {"Host": "127.0.0.1.other.invalid"},
        {"Host": "localhost:80@other.invalid"},
        {"Origin": "http://other.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(api, logs, header):
    run = store(logs, {"s": drive(0)})
    assert api.raw("/api/runs", **header)[0] == 403
    assert api.raw(f"/api/mark?run={run.id}&episode=0&start=1&end=2", "POST", **header)[0] == 403
    assert not simlog.open_run(run.folder).manifest.marks


def test_the_websocket_answers_only_its_own_page(api):
    with pytest.raises(InvalidStatus, match="403"):
        open_websocket(api, origin="http://other.invalid")
    for path in ("/main.js", "/api/runs"):
        with pytest.raises(InvalidStatus, match="403"):
            open_websocket(api, path)
    with open_websocket(api, origin=api.origin) as websocket:
        websocket.send('["runs"]')
        assert json.loads(websocket.recv(60)) == ["runs"]


def test_a_forwarded_port_works_and_the_page_may_load_nothing_foreign(api):
    status, headers, _ = api.raw("/", Host="localhost:9000", Origin="http://localhost:9000")
    assert status == 200
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert api.raw("/api/run?run=absent")[1]["X-Content-Type-Options"] == "nosniff"


def test_with_a_token_every_request_needs_it(serve, logs):
    api = serve(logs, token=TOKEN)
    for target in ("/", "/main.js", "/api/runs", "/?token=wrong", "/?token=%C3%A9"):
        assert api.raw(target)[0] == 401
    with pytest.raises(InvalidStatus):
        open_websocket(api)
    status, headers, _ = api.raw(f"/?token={TOKEN}")
    assert status == 303 and "HttpOnly" in headers["Set-Cookie"]
    cookie = headers["Set-Cookie"].partition(";")[0]
    assert api.raw("/api/runs", Cookie=cookie, Host="rig.invalid:8642")[0] == 200
    assert api.raw("/api/runs", Cookie=cookie, Origin="http://other.invalid")[0] == 403


def test_nothing_outside_the_given_folders_is_served(serve, tmp_path):
    logs, elsewhere = tmp_path / "project" / "logs", tmp_path / "elsewhere"
    private = store(elsewhere / "logs", {"s": drive(0)}, "private")
    simlog.build_dataset(out=elsewhere / "dataset", logs=elsewhere / "logs")
    by_link, by_name = (store(logs, {"s": drive(1)}) for _ in "ab")
    (logs / "linked").symlink_to(private.folder)
    (logs.parent / "dataset").symlink_to(elsewhere / "dataset")
    shutil.rmtree(by_link.folder / "streams")
    (by_link.folder / "streams").symlink_to(private.folder / "streams")
    manifest = json.loads((by_name.folder / "run.json").read_bytes())
    manifest["streams"]["s"]["folder"] = str(next((private.folder / "streams").iterdir()))
    (by_name.folder / "run.json").write_text(json.dumps(manifest))

    api = serve(logs)
    assert "linked" not in [run["id"] for run in api("runs")["runs"]]
    assert api("index")["datasets"] == []
    for name in ("linked", by_link.id, "../../elsewhere/logs/private", "", "..", "\0"):
        api("lines", run=name, name="vx", status=404)
    assert "streams.s.folder" in api.error(422, "lines", run=by_name.id, name="vx")
    api("lines", run=str(private.folder), name="vx", status=404)
    for name in ("dataset", "../elsewhere/dataset", str(elsewhere / "dataset")):
        api("dataset", name=name, status=404)
    for target in ("/../server.py", "/%2e%2e/server.py", "/..%2fserver.py"):
        assert api.raw(target)[0] == 404

    named = serve(logs, [elsewhere])
    assert named("lines", run="linked", name="vx")["length"] == 10
    assert named("index")["datasets"] == [(elsewhere / "dataset").as_posix()]


def test_a_wrong_request_gets_its_status_problem_and_remedy(api, logs):
    run = store(logs, {"s": drive(0)}).id
    for query in ({"width": 10**9}, {"start": "nan"}, {"by": "laps"}, {"nonsense": 1}):
        assert next(iter(query)) in api.error(400, "lines", run=run, **query)
    assert api("lines", run=run, name="vx", start=9, end=2)["window"] == [9, 9]
    assert "not a stretch" in api.error(400, "mark", "POST", run=run, episode=0, start=5, end=1)
    assert "Not Allowed" in api.error(405, "mark", run=run, episode=0, start=1, end=2)
    assert "run" in api.error(400, "lines")
    assert "mark" in api.error(400, "unmark", "POST", run=run, mark=1)
    assert "/api/nonsense" in api.error(404, "nonsense")


def test_a_damaged_dataset_or_model_is_listed_and_its_error_names_the_file(serve, tmp_path):
    store(tmp_path / "logs", {"s": drive(0)})
    dataset = simlog.build_dataset(out=tmp_path / "dataset", logs=tmp_path / "logs").folder
    assert "No such file" in serve(tmp_path / "logs").error(404, "sheet", name="dataset")
    (dataset / "dataset.json").write_text("{")
    for name, text in (("model", '{"format": 1, "family": '), ("foreign", '{"layers": []}')):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.json").write_text(text)
    (tmp_path / "foreign" / "dataset.json").write_text('{"images": []}')
    api = serve(tmp_path / "logs")
    assert (api("index")["datasets"], api("index")["models"]) == (["dataset"], ["model"])
    assert "dataset.json" in api.error(422, "dataset", name="dataset")
    assert "model.json" in api.error(422, "model", name="model")


def test_a_page_that_never_reads_costs_a_recording_nothing(api, logs):
    with simlog.Recorder(logs) as recorder, open_websocket(api, max_queue=1) as stalled:
        stalled.send(json.dumps([f"run:{recorder.id}", "runs"]))
        for second in range(200):
            t = second + ticks(0.99)
            recorder.write("s", pa.table({"t_ns": sim(t)["t_sim_ns"], "vx": t}))
        until(lambda: api("lines", run=recorder.id, status=None).get("length", 0) > 199.9)
    assert len(recorder.run.stream("s")) == 20_000


def test_the_viewer_does_not_load_pytorch(logs):
    run = store(logs, {"s": drive(0)})
    script = f"""
import sys, simlog
from support.viewing import Api
with simlog.Viewer({str(logs)!r}, port=0) as viewer:
    for path in ("run", "lines", "findings"):
        Api(viewer)(path, run={run.id!r})
import simlog.trainers.driving.view
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)


def test_no_script_of_the_page_turns_text_into_markup():
    scripts = [path for path in STATIC.rglob("*.js") if path.parent.name != "uplot"]
    assert len(scripts) > 5
    for path in scripts:
        assert not re.search(r"[iI]nnerHTML|outerHTML|insertAdjacentHTML", path.read_text("utf-8"))


def test_grid_and_car_files_are_found_however_they_were_saved(serve, tmp_path):
    for kind, text in {"grid": "# 5°\n[vary]\nmu = 1", "car": "# 5°\n[body]\nmass = "}.items():
        for encoding, newline in (("utf-16", "\r\n"), ("utf-8-sig", "\r"), ("cp1252", "\n")):
            saved = text.replace("\n", newline).encode(encoding)
            (tmp_path / f"{kind}-{encoding}.toml").write_bytes(saved)
    (tmp_path / "recipe.toml").write_text("[split]\ntrain = 1")
    index = serve(tmp_path / "logs")("index")
    for kind in ("grid", "car"):
        files = [name for name in index[f"{kind}s"] if name.endswith(".toml")]
        assert [name.partition("-")[0] for name in files] == [kind] * 3
