"""A car, as its TOML file describes it. Units are SI unless a key's name says otherwise."""

import math
from typing import Annotated

from pydantic import Field, model_validator

from simlog.schemas.channels import STANDARD_GRAVITY
from simlog.schemas.userfiles import UserModel

KPH_PER_MPS = 3.6
MAX_SPEED = 150  # m/s. The most at which a simulated car may start.
MAX_MU = 2

_Share = Annotated[float, Field(ge=0, le=1)]
_Offset = Annotated[float, Field(ge=-10, le=10)]


class Body(UserModel):
    mass: float = Field(ge=100, le=50_000)
    """The whole car with its driver, kg."""
    unsprung_mass: float = Field(ge=0)
    """The part of that mass which is at the four wheels, kg."""
    wheelbase: float = Field(ge=0.8, le=10)
    width: float = Field(ge=0.5, le=4)
    """Over the bodywork, m. It sets the width of cone gates."""
    front_weight: float = Field(ge=0.2, le=0.8)
    """The share of the weight on the front axle."""
    cg_height: float = Field(ge=0.1, le=3)
    roll_inertia: float = Field(ge=10)
    """About the centre of gravity, kg m^2, as are the next two."""
    pitch_inertia: float = Field(ge=10)
    yaw_inertia: float = Field(ge=10)
    drag_area: float = Field(ge=0, le=20)
    """Drag coefficient times frontal area, m^2."""
    downforce_area: float = Field(default=0.0, ge=-2, le=10)
    """The same for downforce, which acts at the centre of gravity."""


class Axle(UserModel):
    track: float = Field(ge=0.5, le=4)
    spring: float = Field(ge=1000, le=2e6)
    """Rate at one wheel, tyre included, N/m."""
    damper: float = Field(ge=100, le=2e5)
    """Damping rate at one wheel, N s/m."""
    anti_roll: float = Field(default=0.0, ge=0, le=5e6)
    """The anti-roll bar's roll stiffness, N m/rad."""
    bump_travel: float = Field(default=0.09, ge=0.005, le=0.5)
    """Compression at which the bump stop is met, m."""
    roll_centre: float = Field(ge=-0.2, le=1)
    """Height above the road, m."""
    compliance_deg_per_kn: float = Field(default=0.0, ge=0, le=0.5)
    """Compliance steer: how far a wheel steers away from its own side force."""
    tyre_load: float = Field(ge=100, le=2e5)
    """The load at which this axle's tyres have their nominal grip and stiffness, N."""

    @property
    def bar_rate(self) -> float:
        """The anti-roll bar's force at a wheel, over the difference in the wheels' travel, N/m."""
        return self.anti_roll / self.track**2

    @property
    def compliance(self) -> float:
        """Lateral force compliance steer, rad/N."""
        return math.radians(self.compliance_deg_per_kn) / 1000


class Tyre(UserModel):
    radius: float = Field(ge=0.1, le=1)
    inertia: float = Field(ge=0.01, le=100)
    """The inertia of one wheel about its axle, kg m^2."""
    grip: float = Field(default=1.0, ge=0.3, le=2.5)
    """Peak force over load, on a road with mu = 1 at nominal load."""
    load_sensitivity: float = Field(default=0.1, ge=0, le=0.3)
    """The share of grip lost at twice the nominal load."""
    cornering_stiffness: float = Field(ge=3, le=60)
    """Side force over load, per radian of slip, at nominal load."""
    stiffest_load: float = Field(default=2.0, ge=1, le=10)
    """The multiple of the nominal load at which cornering stiffness peaks."""
    slip_stiffness: float = Field(ge=3, le=60)
    """Longitudinal force over load, per unit of slip ratio."""
    lateral_shape: float = Field(default=1.3, ge=1.05, le=1.8)
    """The Magic Formula's shape factor C."""
    lateral_curvature: float = Field(default=-0.6, ge=-3, le=0.9)
    """The Magic Formula's curvature factor E."""
    longitudinal_shape: float = Field(default=1.5, ge=1.05, le=1.8)
    longitudinal_curvature: float = Field(default=0.2, ge=-3, le=0.9)
    lateral_relaxation: float = Field(default=0.45, ge=0.05, le=2)
    """The relaxation length: the distance rolled while force builds, m."""
    longitudinal_relaxation: float = Field(default=0.2, ge=0.05, le=2)
    rolling_resistance: float = Field(default=0.011, ge=0, le=0.1)


class SteeringSystem(UserModel):
    ratio: float = Field(ge=1, le=40)
    """Steering wheel angle over road wheel angle."""
    lock_deg: float = Field(ge=5, le=50)
    """The largest mean angle of the road wheels."""
    ackermann: _Share = 0.6
    """0 keeps the front wheels parallel; 1 lets both roll without slip in a slow turn."""


class Powertrain(UserModel):
    power_kw: float = Field(gt=0, le=2000)
    torque: float = Field(gt=0, le=2e5)
    """The maximum drive torque, summed over the wheels, N m."""
    front_share: _Share
    """1 is front-wheel drive, 0 rear-wheel drive. Differentials are open."""
    top_speed_kph: float = Field(ge=10, le=500)


class Brakes(UserModel):
    torque: float = Field(gt=0, le=5e5)
    """At full pedal, summed over the wheels, N m."""
    front_share: _Share
    handbrake_torque: float = Field(default=2000.0, ge=0, le=5e5)
    """Summed over the rear wheels, N m."""


class Imu(UserModel):
    """Where the IMU is mounted: metres forward of, left of and above the centre of gravity."""

    x: _Offset = 0.0
    y: _Offset = 0.0
    z: _Offset = 0.0


class Car(UserModel):
    """A car for the built-in simulator."""

    body: Body
    front: Axle
    rear: Axle
    tyre: Tyre
    steering: SteeringSystem
    powertrain: Powertrain
    brakes: Brakes
    imu: Imu = Field(default_factory=Imu)

    @model_validator(mode="after")
    def _check_plausible(self) -> "Car":
        body = self.body
        if body.unsprung_mass > body.mass / 2:
            raise ValueError("body.unsprung_mass is over half of body.mass. Both are in kg.")
        if max(self.front.roll_centre, self.rear.roll_centre) >= body.cg_height:
            raise ValueError("a roll_centre is above body.cg_height. Both are in metres.")
        if self.roll_stiffness < 2 * body.mass * STANDARD_GRAVITY * body.cg_height:
            raise ValueError("the springs are too soft to hold the body up. They are in N/m.")
        return self

    @property
    def axles(self) -> tuple[tuple[Axle, float], tuple[Axle, float]]:
        """Front and rear, each with the load on one of its wheels at rest, N."""
        side = self.body.mass * STANDARD_GRAVITY / 2
        front = side * self.body.front_weight
        return (self.front, front), (self.rear, side - front)

    @property
    def roll_stiffness(self) -> float:
        """The roll stiffness of springs and anti-roll bars together, N m/rad."""
        return sum(axle.spring * axle.track**2 / 2 + axle.anti_roll for axle, _ in self.axles)

    @property
    def cornering_stiffness(self) -> tuple[float, float]:
        """The front and the rear axle's cornering stiffness at rest, with compliance, N/rad."""
        peak = self.tyre.stiffest_load**2

        def of_axle(axle: Axle, load: float) -> float:
            falloff = (peak + 1) / (peak + (load / axle.tyre_load) ** 2)
            return 2 / (1 / (self.tyre.cornering_stiffness * load * falloff) + axle.compliance)

        front, rear = self.axles
        return of_axle(*front), of_axle(*rear)

    @property
    def understeer_gradient(self) -> float:
        """From the linear single-track model, in radians at the road wheels per m/s^2."""
        front, rear = self.cornering_stiffness
        share = self.body.front_weight
        return self.body.mass * (share / front - (1 - share) / rear)

    @property
    def top_speed(self) -> float:
        return self.powertrain.top_speed_kph / KPH_PER_MPS

    @property
    def max_acceleration(self) -> float:
        """What the drive torque would give with unlimited grip, m/s^2."""
        return self.powertrain.torque / self.tyre.radius / self.body.mass

    @property
    def max_deceleration(self) -> float:
        return self.brakes.torque / self.tyre.radius / self.body.mass

    @property
    def full_lock(self) -> float:
        """The steering wheel's angle at full lock, rad."""
        return math.radians(self.steering.lock_deg) * self.steering.ratio

    def steering_for(self, ay: float, speed: float) -> float:
        """The steering wheel angle that holds `ay` in the linear single-track model, rad."""
        understeer = max(self.understeer_gradient, 0.0)
        return (self.body.wheelbase / speed**2 + understeer) * ay * self.steering.ratio
