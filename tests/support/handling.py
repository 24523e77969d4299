"""Handling experiments on the built-in simulator, and the closed forms that they should match.

The closed forms are derived here from the car file's numbers, and use none of simlog's code.
"""

import numpy as np

from simlog.scenarios.maneuvers import Plan, Steering, maneuver_for
from simlog.scenarios.simulators.builtin.simulation import simulate_plan

G = 9.80665


def columns(result, stream="state"):
    table = result.streams[stream]
    return {name: table[name].to_numpy().astype(float) for name in table.column_names}


def run(car, substeps=None, **cell):
    return columns(simulate_plan(maneuver_for(cell).plan(car), car, substeps))


def steer(car, speed, time, degrees, mu=1.0):
    plan = Plan(speed, mu, steering=Steering.from_degrees(time, degrees), start_speed=speed)
    return columns(simulate_plan(plan, car))


def changed(car, **tables):
    """The car with some keys replaced, as in changed(car, body={"mass": 1500})."""
    data = car.model_dump()
    return type(car).model_validate({name: data[name] | tables.get(name, {}) for name in data})


def axle_stiffness(car):
    """For each axle, its tyres' cornering stiffness and its compliance, in N/rad and rad/N."""
    result = []
    for axle, share in ((car.front, car.body.front_weight), (car.rear, 1 - car.body.front_weight)):
        peak_load = car.tyre.stiffest_load * axle.tyre_load
        loads = np.array([share * car.body.mass * G / 2, axle.tyre_load])
        actual, nominal = np.sin(2 * np.arctan(loads / peak_load))  # Pacejka's form.
        tyres = 2 * car.tyre.cornering_stiffness * axle.tyre_load * actual / nominal
        result.append((tyres, np.radians(axle.compliance_deg_per_kn) / 2000))
    return result


def understeer_gradient(car):
    front, rear = (1 / tyres + compliance for tyres, compliance in axle_stiffness(car))
    return car.body.mass * (car.body.front_weight * front - (1 - car.body.front_weight) * rear)


def roll_gradient(car):
    """m h / (K - m g h), for the sprung mass at its height h above the roll axis."""
    body = car.body
    sprung = body.mass - body.unsprung_mass
    height = (body.mass * body.cg_height - body.unsprung_mass * car.tyre.radius) / sprung
    axis = body.front_weight * car.front.roll_centre
    axis += (1 - body.front_weight) * car.rear.roll_centre
    stiffness = sum(a.spring * a.track**2 / 2 + a.anti_roll for a in (car.front, car.rear))
    moment = sprung * (height - axis)
    return moment / (stiffness - moment * G)


def steady_state(car, speed, degrees, mu=1.0):
    """ay, the steering beyond the Ackermann angle at the road wheels, and roll, once settled."""
    log = steer(car, speed, [0, 1, 4, 12], [0, 0, degrees, degrees], mu)
    ackermann = car.body.wheelbase * log["yaw_rate"][-1] / log["speed"][-1]
    extra = np.radians(degrees) / car.steering.ratio - ackermann
    return log["speed"][-1] * log["yaw_rate"][-1], extra, log["roll"][-1]


def linear_yaw_response(car, speed, hertz):
    """Yaw rate over road wheel angle in the single-track model with tyre relaxation."""
    body, s = car.body, 2j * np.pi * np.asarray(hertz)
    a, b = body.wheelbase * (1 - body.front_weight), body.wheelbase * body.front_weight
    lag = 1 + s * car.tyre.lateral_relaxation / speed
    front, rear = (1 / (lag / tyres + compliance) for tyres, compliance in axle_stiffness(car))
    coupling = (a * front - b * rear) / speed
    vv, vr = body.mass * s + (front + rear) / speed, body.mass * speed + coupling
    rr = body.yaw_inertia * s + (a * a * front + b * b * rear) / speed
    return (vv * a * front - coupling * front) / (vv * rr - vr * coupling)


def yaw_response(car, speed, hertz):
    """The same, measured with 2 degrees of sine steering at each frequency."""
    responses = []
    for frequency in hertz:
        time = np.arange(0, 6 + 4 / frequency, 0.01)
        log = steer(car, speed, time, 2 * np.sin(2 * np.pi * frequency * time))
        phase = 2 * np.pi * frequency * time[600:]
        basis = np.column_stack([np.sin(phase), np.cos(phase)])
        (real, imaginary), *_ = np.linalg.lstsq(basis, log["yaw_rate"][600:], rcond=None)
        responses.append(complex(real, imaginary) / np.radians(2 / car.steering.ratio))
    return np.array(responses)


def kinematic_ay(log):
    return np.gradient(log["vy"], 0.01) + log["vx"] * log["yaw_rate"] - log["vz"] * log["roll_rate"]


def step_size_errors(car, substeps, **cell):
    """For each number of substeps, the largest error in each channel as a share of its peak."""
    exact = run(car, 256, **cell)
    logs = [run(car, count, **cell) for count in substeps]
    return {
        name: np.array([abs(log[name] - exact[name]).max() for log in logs])
        / abs(exact[name]).max()
        for name in ("yaw_rate", "sideslip", "roll", "ay")
    }
