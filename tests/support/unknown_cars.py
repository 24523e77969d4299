"""Random cars, from karts to SUVs, with cheap sensors on uneven roads, and the truth about them."""

import math

import numpy as np

import simlog
from simlog.scenarios.cars.changes import car_value
from simlog.scenarios.identification.parameters import roll_gradient
from simlog.scenarios.maneuvers import maneuver_for
from simlog.scenarios.simulators.builtin.simulation import drive_plan
from simlog.schemas.road import Road
from support.runs import sim, store

G = 9.80665
SIZES = {"kart": (1.05, 165, 0.42), "compact": None, "suv": None, "race": None}
SENSORS = ("ax", "ay", "yaw_rate", "roll_rate", "steering_wheel_angle", "vx")


def random_car(kind, seed):
    """The shipped cars have compliance steer and tyres that are not at their nominal load, which
    the fitted model lacks."""
    random = np.random.default_rng([seed, list(SIZES).index(kind)])
    car = simlog.plausible_car(*SIZES[kind]) if SIZES[kind] else simlog.load_car(kind)
    stiffer, springs = np.exp(random.normal(0, 0.2, 2))
    factors = {"body.yaw_inertia": random.uniform(0.75, 1.2)}
    factors["steering.ratio"] = random.uniform(0.8, 1.2)
    factors["front.tyre.cornering_stiffness"] = stiffer * random.uniform(0.8, 1)
    factors["rear.tyre.cornering_stiffness"] = stiffer * random.uniform(1, 1.3)
    factors["rear.tyre.grip"] = random.uniform(1, 1.15)
    factors["tyre.lateral_relaxation"] = random.uniform(0.6, 1.5)
    factors |= dict.fromkeys(("front.spring", "rear.spring"), springs)
    values = {key: car_value(car, key) * factor for key, factor in factors.items()}
    for axle in ("front", "rear"):
        key = f"{axle}.tyre.cornering_stiffness"
        values[key] = min(values[key], 55)
        values[f"{axle}.tyre.lateral_shape"] = random.uniform(1.15, 1.55)
        values[f"{axle}.tyre.lateral_curvature"] = random.uniform(-1.5, 0.3)
    values |= {
        "tyre.load_sensitivity": random.uniform(0.04, 0.16),
        "steering.lag_s": random.uniform(0, 0.06),
        "imu.x": random.normal(0, 0.15) * car.body.wheelbase,
        "imu.y": random.normal(0, 0.08),
        "imu.z": random.normal(0, 0.3) * car.body.cg_height,
        **{f"imu.{axis}_deg": random.normal(0, 0.7) for axis in ("roll", "pitch", "yaw")},
    }
    imu_delay, grade = random.uniform(0, 0.03), math.exp(random.normal(0, 0.5))
    errors = {  # Noise, and the spreads of bias and of scale.
        **dict.fromkeys(("ax", "ay"), (0.12, 0.1, 0.015)),
        **dict.fromkeys(("yaw_rate", "roll_rate"), (0.003, 0.003, 0.007)),
        "steering_wheel_angle": (1e-4 * car.steering.ratio, 0.003 * car.steering.ratio, 0),
        "vx": (0.05, 0, 0.007),
    }
    for name, (noise, bias, scale) in errors.items():
        values[f"sensors.{name}.noise"] = grade * noise
        values[f"sensors.{name}.bias"] = random.normal(0, bias)
        values[f"sensors.{name}.scale_error"] = random.normal(0, scale)
    values |= {f"sensors.{name}.delay_s": imu_delay for name in ("ax", "ay")}
    values["sensors.vx.delay_s"] = random.uniform(0, 0.1)
    values["sensors.steering_wheel_angle.delay_s"] = random.uniform(-0.02, 0.04)
    return simlog.changed_car(car, {key: float(value) for key, value in values.items()})


def facts(car):
    return car.body.model_dump(include={"wheelbase", "mass", "front_weight"})


def truth(car):
    """What a fit should report, by its keys. Stiffnesses include the compliance steer."""
    pairs = zip(car.cornering_stiffness, car.axles, strict=True)
    front, rear = (stiffness / (2 * load) for stiffness, (_, load) in pairs)
    keys = (
        *("body.yaw_inertia", "body.cg_height", "tyre.lateral_relaxation", "steering.ratio"),
        *("steering.lag_s", "imu.x", "imu.z", "imu.yaw_deg", "sensors.yaw_rate.bias"),
        *("sensors.steering_wheel_angle.bias", "sensors.steering_wheel_angle.delay_s"),
        *("sensors.ay.delay_s", "sensors.ay.scale_error"),
    )
    return {key: car_value(car, key) for key in keys} | {
        "front.tyre.cornering_stiffness": front,
        "rear.tyre.cornering_stiffness": rear,
        "understeer_deg_g": math.degrees(car.understeer_gradient * G),
        "roll_deg_g": math.degrees(roll_gradient(car) * G),
        "sensors.speed.delay_s": car_value(car, "sensors.vx.delay_s"),
    }


def peak_friction(car, mu):
    """The front tyres', at their load at rest."""
    (axle, load), tyre = car.axles[0], car.tyres[0]
    return mu * tyre.grip * (1 - tyre.load_sensitivity * (load / axle.tyre_load - 1))


def _road(seed):
    return Road(bank_sd_deg=1.2, slope_sd_deg=1.5, roughness="A", seed=seed)


def _log(t, columns):
    log = {name: columns[f"sensor_{name}"] for name in SENSORS}
    log |= {"t": t, "sideslip": columns["sideslip"]}
    driven = np.isfinite(log["sideslip"])
    return {name: np.asarray(values, float)[driven] for name, values in log.items()}


def ramp(car, seconds):
    """One bend that slowly tightens, at 10 m/s."""
    t = np.arange(0, seconds, 0.01)
    speed = np.full(len(t), 10.0)
    steering = car.steering_for(4 * t / seconds, speed)
    return _log(t, simlog.simulate_log(car, t, steering, speed, 1.0, road=_road(0)))


def winding_road(car, seconds, seed, mu=1.0, share=0.5):
    """Random steering that uses up to about `share` of the grip, at a changing speed."""
    random, t = np.random.default_rng(seed), np.arange(0, seconds, 0.01)

    def waves(low_hz, high_hz, count=16):
        hz = np.geomspace(low_hz, high_hz, count) * random.uniform(0.9, 1.1, count)
        sizes = np.minimum(1, 0.15 / hz)
        phases = 2 * np.pi * (np.outer(t, hz) + random.uniform(size=count))
        return np.sin(phases) @ sizes / math.sqrt(sizes @ sizes / 2)

    speed = math.sqrt(car.body.wheelbase) * (11 + 6 * np.tanh(0.8 * waves(0.006, 0.03) * mu))
    rollover = car.front.track / 2 / car.body.cg_height
    ay = share * G * min(mu * car.grip, 0.8 * rollover) * np.tanh(0.8 * waves(0.02, 1))
    steering = car.steering_for(ay, speed)
    return _log(t, simlog.simulate_log(car, t, steering, speed, mu, road=_road(seed)))


def laps(car, count, seed, mu=1.0):
    """The careful driver on a random circuit, who corners at 72% of the grip."""
    speed_kph = 80 * math.sqrt(car.body.wheelbase)
    cell = {"track": seed, "laps": count, "mu": mu, "speed_kph": speed_kph}
    plan = maneuver_for({"maneuver": "race-track", **cell}).lay_out(car)
    columns, read, _ = drive_plan(plan, car, road=_road(seed))
    columns |= {f"sensor_{name}": values for name, values in read.items()}
    return _log(np.arange(len(columns["x"])) / 100, columns)


def store_log(logs, log, name="drive", without=("sideslip",), **manifest):
    columns = {channel: log[channel] for channel in log if channel not in ("t", *without)}
    gravity = {channel: {"gravity": True} for channel in ("ax", "ay") if channel in columns}
    return store(logs, {"log": sim(log["t"], **columns)}, name, {"channels": gravity}, **manifest)
