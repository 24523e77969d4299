"""A model's drives in real Chromium."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

import simlog
from support.pages import (
    NO_ROWS_YET,
    assert_fits,
    readout,
    url_parameters,
)
from support.sweeps import until


def test_driving_shows_live_and_a_pause_keeps_every_frame(circuit, serve, visit):
    pytest.importorskip("torch")
    simlog.train(circuit / "frames", out=circuit / "driver", settings={"epochs": 1, "width": 2})
    api = serve(circuit / "logs")
    page = visit(api, "driving", statuses=[NO_ROWS_YET])
    script = "import simlog; simlog.drive('driver', shadow=True, real_time=True, laps=9)"
    with subprocess.Popen([sys.executable, "-c", script], cwd=circuit) as driving:
        try:
            pictures = [page.get_by_label(n) for n in ("Camera", "Model's input", "Saliency")]
            for picture in pictures:
                expect(picture).to_have_attribute("data-row", re.compile(r"\d\d"))
            page.keyboard.press(" ")
            address = url_parameters(page, "at", "run")
            row = round(float(address["at"]) * 10)
            until(
                lambda: api("run", run=address["run"])["streams"]["predictions"]["rows"] > row + 12
            )
            for step in range(3):
                for picture in pictures:
                    expect(picture).to_have_attribute("data-row", str(row + step))
                page.keyboard.press("ArrowRight")
            expect(page.get_by_label("Frame", exact=True)).to_contain_text(f"frame {row + 3},")
            recorded = simlog.open_run(address["run"], circuit / "logs").stream("predictions")
            gauge = page.locator('.gauge[data-name="steering_wheel_angle"] output')
            for shown, kind in zip(gauge.all_inner_texts(), ("predicted", "true"), strict=True):
                angle = np.degrees(recorded[f"{kind}.steering_wheel_angle"][row + 3])
                assert float(shown) == pytest.approx(angle, rel=0.05)
            page.get_by_role("button", name="Follow").click()
            until(lambda: int(pictures[0].get_attribute("data-row")) > row + 10)
        finally:
            driving.kill()

    expect(page.locator(".toolbar .badge.shadow")).to_be_visible()
    expect(page.locator(".banner")).to_contain_text("Its recorder died")
    page.keyboard.press("Home")
    expect(pictures[2]).to_have_attribute("data-row", "0")
    held = []
    page.route("**/api/saliency?*", lambda route: held.append(route))
    page.keyboard.press("Shift+ArrowRight")
    saliency = page.locator('.camera[data-name="saliency"]')
    expect(saliency).to_contain_text("10 frames behind")
    expect(pictures[0]).to_have_attribute("data-row", "10")
    held.pop().continue_()
    expect(saliency).not_to_contain_text("behind")
    assert_fits(page)
    page.get_by_role("link", name="Open in Runs").click()
    expect(page.locator("aside.right").get_by_label("Camera")).to_be_visible()
    (circuit / "driver" / "weights.safetensors").write_bytes(b"another")
    assert "retrained" in api.error(404, "input", run=address["run"], row=0)


def test_a_live_or_killed_drive_lists_its_interventions(api, visit, logs):
    page = visit(api, "driving", statuses=[NO_ROWS_YET, 422])
    result = page.get_by_label("Result")

    class Swerving:
        view, rate_hz, steering, resets = "builtin-bonnet", 10, "steering_input", 0

        def act(self, frame, speed):
            return simlog.Controls(0.1, 0.6, 0)

        def reset(self):
            self.resets += 1
            if self.resets == 2:
                expect(result).to_contain_text(re.compile("so far.*interventions1.*off-track"))
                (live,) = logs.iterdir()
                shutil.copytree(live, logs / "killed", ignore=shutil.ignore_patterns(".*"))

    report = simlog.drive(Swerving(), logs=logs, max_interventions=1)
    expect(result).to_contain_text("interventions2")
    page.locator('.item[data-id="killed"] a').click()
    expect(result).to_contain_text(re.compile("cut off.*interventions1"))
    result.get_by_role("link").click()
    at = float(url_parameters(page, "at")["at"])
    assert at == pytest.approx(report.events[0]["time_s"], abs=0.02)  # Its last row before that.


def test_a_gymnasium_drive_shows_its_reward_and_each_return(api, visit, logs):
    class Straight:
        view, rate_hz, steering = "car-racing", 50, "steering_input"

        def act(self, frame, speed):
            return simlog.Controls(0, 0.5, 0)

        def reset(self):
            pass

    options = {"env": "CarRacing-v3", "make": {"max_episode_steps": 5}, "episodes": 2, "seed": 7}
    report = simlog.drive(Straight(), "gym", logs=logs, **options)
    page = visit(api, "driving", statuses=[422])
    expect(page.locator(".toolbar b")).to_have_text("CarRacing-v3")
    expect(page.locator(".strip b")).to_have_text(["steering_input", "throttle", "brake", "reward"])
    second = page.get_by_label("Result").locator(".note").last
    shown = re.fullmatch(r"episode 1 return (\S+), seed 8", second.inner_text())
    assert float(shown[1]) == pytest.approx(report.returns[1], rel=0.01)
    second.get_by_role("link").click()
    expect(page.get_by_label("Frame")).to_contain_text("frame 6")
    expect(readout(page, "throttle").first).to_have_text("model 0.5")
