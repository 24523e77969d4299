"""Every threshold of the check, under the name of the module that applies it.

Values are SI, or plain ratios. A MISFIT runs from 0 (equal) to 1 (opposite), a RESIDUAL is the
misfit of the changes alone, and FLOORS are multiples of `Tolerance.floor`. CELLS are steps of the
grid. benchmarks/check_faults.py and check_real_logs.py measure the effect of changing a value.
"""

import math
from typing import Literal, NamedTuple

from simlog.logger.check.groups import GEOGRAPHIC, PLANAR, WHEELS

Kind = Literal["kinematic", "empirical", "weak"]
"""A kinematic constraint holds for any rigid body, and an empirical relation for cars as they are
built and usually driven. Correct runs often violate a weak one, so only a diagnosed violation is
reported."""
Range = tuple[float, float]


def _by_kind(kinematic: float, other: float) -> dict[Kind, float]:
    return {"kinematic": kinematic, "empirical": other, "weak": other}


class Limit(NamedTuple):
    """The largest magnitude that a car sustains in a channel, and the largest that it reaches."""

    sustained: float
    peak: float


class Reach(NamedTuple):
    """The most that a channel changes between two readings: at once, and more for each second."""

    at_once: float
    per_s: float = 0.0


class Tolerance(NamedTuple):
    """How far a correct run may depart from measured = expected, in the measured side's unit."""

    floor: float  # A smaller signal may be only noise or the road.
    bias: float = 0.0
    gains: Range = (0.92, 1.08)
    terms: tuple[Range, ...] = ()  # The weights that the relation's further terms may have.
    lag_s: float = 0.0  # The delay that those terms can imitate.


class Gain(NamedTuple):
    """How far a misfit must fall: a base, and a part for chance, which does less in a long run."""

    always: float
    per_root_s: float

    def after(self, seconds: float) -> float:
        return self.always + self.per_root_s / math.sqrt(seconds + 1e-9)


# validation/timing.py
SERIOUS_ROW_SHARE = 0.01  # More untimed, repeated or reordered rows turn a note into a warning.
TIME_JUMP_S = 3600  # A longer gap is a jump of the clock.
MIN_RATE_HZ = 4.5
RATE_DRIFT_RATIO, RATE_DRIFT_MIN_ROWS = 1.5, 200  # Of the fastest tenth of a stream to the slowest.
NO_TIME_MIN_ROWS, TIME_UNIT_MIN_ROWS = 10, 100
SMOOTH_VARIANCE_RATIO = 0.1  # Of a smooth signal's steps to its values.
DECORRELATION_S = 4  # A car's motion, sampled more slowly, cannot be smooth.
TOO_FAST_HZ, TOO_BRIEF_S = 9000, 5  # Both together suggest a time unit that is too small.

# validation/physics.py
_FULL_TURN = 2 * math.pi + 0.01
LIMITS = {
    **dict.fromkeys(("ax", "ay"), Limit(60, 80)),
    "az": Limit(60, 200),
    **dict.fromkeys(("vx", "speed"), Limit(125, 160)),
    "vy": Limit(80, 160),
    "vz": Limit(60, 160),
    "roll": Limit(1.15, _FULL_TURN),
    "pitch": Limit(1.0, _FULL_TURN),
    **dict.fromkeys(("roll_rate", "pitch_rate", "yaw_rate"), Limit(6, 20)),
    "sideslip": Limit(3.2, _FULL_TURN),
    "steering_wheel_angle": Limit(20, 25),
    "road_wheel_angle": Limit(1.7, 3.2),
    "steering_input": Limit(2, 2),  # A command may overshoot full lock.
    **dict.fromkeys(("throttle", "brake"), Limit(1.1, 1.1)),
    "latitude": Limit(math.pi / 2, math.pi / 2),
    "longitude": Limit(_FULL_TURN, _FULL_TURN),
    **dict.fromkeys(WHEELS, Limit(600, 1500)),
    "gear": Limit(20, 20),
    "mu": Limit(3, 3),
}
SUSTAINED_SHARE, SUSTAINED_CELLS = 0.01, 3  # A value is sustained if it lasts longer than both.
LOWEST_MEAN = {"throttle": -0.1, "brake": -0.1, "vx": -12.0, "speed": -12.0}  # Reversing is slow.
PEDAL_RELEASED = 0.02
UPRIGHT_SPEED = 5  # Attitude counts only above it, since a car may come to rest on its roof.
VEHICLE_MISFIT = 0.08  # No bench test satisfies a constraint this well.
VOUCHING_CORRELATION = 0.7  # With less, a weak relation holds through its other terms.
KPH_WHEEL_ERROR = 0.01
MEAN_TILT_RATE = 0.2  # No car rolls or pitches faster on average.
QUIET_END_SHARE = 0.1  # A shorter end of a run may go unchecked without a note.
RESOLVED_DELAY_S = 0.4  # A channel's timing counts as checked if a relation would show this delay.

# validation/excursions.py
EARTH_RADIUS_M = 6.371e6
REACH = {
    **dict.fromkeys(("ax", "ay", "az"), Reach(15)),
    **dict.fromkeys(("vx", "vy", "vz", "speed"), Reach(2, 15)),
    **dict.fromkeys(("x", "y", "z", "altitude"), Reach(30, 150)),
    **dict.fromkeys(("latitude", "longitude"), Reach(100 / EARTH_RADIUS_M, 500 / EARTH_RADIUS_M)),
    **dict.fromkeys(("roll", "pitch", "yaw", "course", "sideslip"), Reach(0.5, 2)),
    **dict.fromkeys(("roll_rate", "pitch_rate"), Reach(2.5, 2)),
    "yaw_rate": Reach(1.5, 3),
    "steering_wheel_angle": Reach(7, 5),  # A simulator's step steer takes no time.
    "road_wheel_angle": Reach(1.2),
    **dict.fromkeys(WHEELS, Reach(200)),  # A wheel locks at once.
    "gear": Reach(8),
    "lap": Reach(100),
}
FORWARD = ("vx", "speed", "throttle", "brake", "mu", *WHEELS)  # Negative only in reverse, if ever.
SMALLEST_CODE, CODE_RESOLUTIONS = 0.005, 2  # A negative code exceeds both.
MIN_READINGS = 8  # Fewer do not show how often a sensor is read.
HELD_QUANTILE = 0.25  # Of the rows that a reading fills. Equal readings in a row fill more.
ABRUPT_RATIO = 6  # Of an excursion's steps to the largest nearby, apart from a few outliers.
NEARBY_STEPS, NEARBY_OUTLIERS = 8, 2

# validation/custom.py
CUSTOM_MIN_LEVELS, CUSTOM_TAIL = 20, 0.1  # A spread needs so many values, and leaves out each tail.
CUSTOM_JUMP_SPREADS = 3
CUSTOM_ZERO_SHARE = 1e-9  # Of the peak. A simulator's released brake rests at such a value.
CUSTOM_SPIKE_READINGS = 3  # A stretch with more is a true step of the signal.

# validation/values.py
LOCAL_SHARE = 0.25  # Impossible values in more of a run are no local fault.
LOCAL_SHARE_OF_PEDAL = 0.02  # A pedal in percent is released, and so in range, most of the time.
INTERLEAVED_RATIO, INTERLEAVED_SAMPLES = 4, 100  # Of the steps to the next row and the one after.
INTERLEAVED_SHARE = 0.7
GRADUAL_STEP_SHARE = 0.5  # A signal reaches its own peak in steps below this share of it.
SPARSE_HOLES_PER_VALUE = 0.4  # With more, the channel is a slow one in a fast table.
BRIDGED_ROWS = 2  # Resampling bridges a hole this short.
HIT_ACCELERATION, HIT_RATIO, HIT_QUANTILE = 35.0, 3, 0.95  # A hit exceeds ratio x quantile too.
JUMPS = {"vx": Reach(8, 100), "speed": Reach(8, 100), "x": Reach(30, 200), "y": Reach(30, 200)}
JUMP_MAX_SHARE = 0.01  # Of all steps. More are a wrong unit or noise.
HIT_MARGIN_S, JUMP_MARGIN_S = 0.5, 0.3  # Masked on each side.
_DEGREES, _SPEED_FACTORS = (180 / math.pi,), (-1, 3.6, 1 / 0.44704)
STEP_FACTORS = {  # A single step by one of these is a change of unit or sign.
    **dict.fromkeys(("vx", "speed"), _SPEED_FACTORS),
    **dict.fromkeys(("yaw_rate", "steering_wheel_angle", "road_wheel_angle"), _DEGREES),
}
STEP_FACTOR_ERROR, STEP_REMAINDER = 0.05, 2  # Of the factor's logarithm, and of the steps nearby.
JOIN_S, JOIN_PERIODS = 0.2, 1.5  # Bad rows that are within either form one span.
RAMP_STEP_RATIO = 5  # Of a ramp's largest step to its median step.
RAMP_CORNER_RATIO = 1e-4  # A larger change of step, over the median step, is a corner.
RAMP_MAX_CORNERS, RAMP_CORNER_SHARE = 9, 0.25
TEST_SIGNAL_ROWS = 8, 2000  # The fewest that are tested, and the count after thinning.
SINE_ERROR, SINE_QUANTILE = 1e-6, 0.9  # The error of a sine's recurrence, over its mean step.
NOISE_VARIANCE_RATIO = 1.5  # Of steps to values. White noise has 2.

# validation/grid.py
STEP_S = 0.1
MAX_CELLS, BLOCK_CELLS = 36_000, 600  # A longer run is sampled in evenly spread blocks.
MIN_CELLS = 15  # Fewer are too few to compare.
MAX_PERIOD_S = 5  # A slower stream gives no grid.
MAX_AVERAGED_STEPS = 4  # Rows that span more have a gap between them.
STOPPED_SPEED = 0.2
SHUNTING_SPEED, SHUNTING_SHARE = 5.0, 0.6  # The latter of the run's top speed.
WRAPPED_RANGE = 0.8, 1.001  # The range of a heading that wraps, in turns.

# validation/motion.py and validation/relations.py
WALKING_SPEED, MODEL_CAR_SPEED = 3.0, 15.0  # The top speeds of a robot and of a model car.
TOP_SPEEDS = (0.3, 1.0, WALKING_SPEED, MODEL_CAR_SPEED, math.inf)
RECEIVER_SPEED = 2.0  # Below it, the course that a satellite receiver gives is noise.
MAX_PATH_AY = 30  # A path that bends harder has a jump in it.
MOVING_SPEED = 3.0  # Nothing is divided by a lower speed, unless the vehicle is small.
REVERSING_SPEED = 8.0  # The top speed in reverse.
STEADY_CHANNELS = ("vx", "speed", "az", *WHEELS)  # These are evidence even if they are constant.
AVERAGED_S = {**dict.fromkeys((*PLANAR, "course"), 0.6), **dict.fromkeys((*GEOGRAPHIC, "az"), 2)}
SLOW_PERIOD_S, SLOW_AVERAGED_S = 0.75, 4  # A slower receiver is often over a second late too.
LEVER_ARM_M = 2.5  # How far from the centre of gravity a sensor may sit.
ARM_TURN_SQUARED = 0.1  # If the squared rate of turn varies more, ax shows its sensor's place,
ARM_MARGIN_M = 0.3  # to within this and its noise.
MAX_SIDESLIP, MAX_TILT = 1.3, 1  # Larger angles are clipped, to keep their tangents small.
SLIDE_RATIO, SLIDE_MARGIN = 0.25, 0.5  # A car slides once |vy| exceeds ratio x |vx| + margin.
DRIFT_RATIO, DRIFT_MARGIN = 0.04, 0.1  # With so much vy, drivers countersteer.
DRIFT_ARM_M = 1.0  # Times the rate of turn, so much of vy is the sensor's place.
LINEAR_SLIP_RATIO = 0.15  # The |vy| / vx up to which the single-track model holds.
REVERSE_SPEED = -0.5
UNDERSTEER_SPEED_SQUARED = 1000  # The square of a typical characteristic speed, 114 km/h.
HALF_TRACK_M = 0.75
GENTLE_AY, GENTLE_AX, GENTLE_SPEED = 3, 1, 30  # Below all three, no wheel slips.
HILL_PITCH = 0.03  # Less may be the suspension alone.
AZ_SCALE = 1.0  # Added to an az without gravity, so that its misfit has a size to go by.
_ARM, _TWO_ARMS = (-LEVER_ARM_M, LEVER_ARM_M), (-2 * LEVER_ARM_M, 2 * LEVER_ARM_M)
_COMPLIANCE = 0.02  # The most sideslip, in radians for each m/s^2 of ay.
_ANY, _POSITIVE = (-1e6, 1e6), (1e-6, 1e6)
LATERAL = Tolerance(0.5, 0.6, terms=(_TWO_ARMS,), lag_s=0.15)
LATERAL_WITHOUT_VY = Tolerance(0.5, 0.6, terms=((-2.5, 4), (-_COMPLIANCE / 2, 0)), lag_s=0.3)
LATERAL_AT_ANY_SPEED = Tolerance(0.5, 0.6, (1, 60))
LONGITUDINAL = Tolerance(0.4, 0.6, terms=(_TWO_ARMS, (0, _COMPLIANCE)))
VERTICAL = Tolerance(0.2, gains=(0.85, 1.2))
YAW_RATE = Tolerance(0.04, 0.03, terms=((0, 1),))
TILT_RATE = YAW_RATE._replace(floor=0.02)
SPEED, AHEAD = Tolerance(0.5), Tolerance(0.3, gains=(0.9, 1))
MOSTLY_AHEAD = Tolerance(0.05, gains=(1, 1))
SIDESLIP = Tolerance(0.005, 0.02)
BENDING = Tolerance(0.04, 0.02, terms=((-2.5, 4), (-_COMPLIANCE, 0)), lag_s=0.3)
PATH_SLIP = Tolerance(0.1, 0.3, (0.7, 1.4), (_TWO_ARMS,), lag_s=0.2)
VY_RATE = Tolerance(0.3, 0.6, (0.6, 1.4), ((-0.15, 0.15), _TWO_ARMS), lag_s=0.1)
REAR_AXLE = Tolerance(0.05, 0.3, (0.001, _COMPLIANCE), ((-0.5, 4), (0, 3e-4)), lag_s=0.1)
TURNING = Tolerance(0.04, 0.02, _POSITIVE, ((-0.35, 0), _ARM), lag_s=0.35)
TURNING_GAINS = {  # A gain is one over the turning radius in metres, at one radian or at full lock.
    "steering_wheel_angle": (1 / 300, 1 / 1.7),  # A kart has no steering gear.
    "road_wheel_angle": (1 / 16, 1 / 1.5),
    "steering_input": (1 / 100, 1 / 1.5),
}
MODEL_CAR_SCALE = 10
SINGLE_TRACK = Tolerance(0.005, 1e6, _POSITIVE, (_ANY, _ANY, (0, 1e6)), lag_s=0.1)
_PLAY = ((-0.12, 0.12),)  # In seconds.
STEERING_RATIOS = {
    ("steering_wheel_angle", "road_wheel_angle"): Tolerance(0.1, 0.05, (1, 35)),
    ("steering_wheel_angle", "steering_input"): Tolerance(0.1, 0.05, (1, 14), _PLAY, 0.12),
    ("road_wheel_angle", "steering_input"): Tolerance(0.01, 0.005, (0.1, 1.2), _PLAY, 0.12),
}
WHEEL = Tolerance(1.0, 0, (0.22, 0.5), ((-2, 0.1),), lag_s=0.1)  # The gains are radii.
FREE_AXLE = WHEEL._replace(terms=((-0.2, 0.15),), lag_s=0.2)
WHEEL_DIFFERENCE = Tolerance(0.2, 0.5, (3, 7))  # Track width over wheel radius.
ROLL = Tolerance(0.004, 0.05, (0.0012, 0.014), ((-0.2, 0.1),), lag_s=0.2)
ROLL_RATE = Tolerance(0.005, 0.03, (0.0005, 0.014))
ROLL_CHANGE = Tolerance(0.01, 0, (0.0003, 0.014))
CLIMB = Tolerance(0.3, 0.5, (0.8, 1.2))
DIVE = Tolerance(0.003, 0, (0.0005, 0.01))
PEDAL = Tolerance(0.5, 4, (1, 30))
RELEASED_SHARE = 0.05  # Of a pedal's range.

# validation/fits.py
EXACT_MISFIT = 0.09  # Noise never fits this well, so such a fit counts however faint it is.
HOLDS_MISFIT, MIN_EVIDENCE_S = _by_kind(0.2, 0.3), _by_kind(1.5, 2.5)
ROUGH_MISFIT, LONG_EVIDENCE_S = 0.4, 30  # Less time may be one maneuver, which can fit by chance.
FAINT_FLOORS = 0.02
LENIENT_MISFIT = 0.04
SAME_SHAPE_CORRELATION, SAME_VY_CORRELATION = 0.95, 0.9
UNRELATED_CORRELATION, WEAK_RATIO = 0.4, 2.5
CHANCE_STANDARD_ERRORS = 4  # Chance exceeds this once in 30,000 runs.
MIN_CORRELATION = 0.3  # The road may correlate with the drive so much, however long the run.
STEADY_VARIATION = 0.5  # With less, the sides are mostly their means, and need not correlate.
VIOLATED_MISFIT, VIOLATED_S, VIOLATED_SHARE = _by_kind(0.35, 0.6), 3.0, 0.1
OFF_SCALE_RATIO = 1.25  # Reading mph as km/h gives 1.48 beyond the gain that is allowed.
SLOPE_ERROR = 1.0  # A hill of 10% adds so much to ax, and may do so just as the car speeds up.
FAR_FLOORS, FAR_S = 6, 8  # A slope of 25% gives ax such an error, and no spin lasts so long.
BROKEN_MISFIT = 0.28  # At one moment. Reading mph as m/s gives 0.38.
MIN_SWINGS, SWING_CELLS = 5, 3  # A swing crosses a signal's whole range.
VARIED_DRIVING_S = 45
MAX_WEIGHT = 2  # No moment weighs more than this many average ones.
MISFIT_FLOOR, TIMING_FLOOR, MIN_VARIATION = _by_kind(0.01, 0.03), 0.004, 0.05
LAG_SHARE = 0.03  # Of the squared error, which a small shift must remove to be worth a trial.
IGNORED_MISFIT = 0.45
WEIGHTS: dict[Kind, float] = {"kinematic": 1, "empirical": 0.7, "weak": 0.5}

# validation/stretches.py
STRETCH_S, STRETCH_SHARE = (2.5, 10), 0.04  # A stretch lasts this share of a run, within these.
STRETCH_READINGS = 15  # It has at least so many of its slowest channel.
STRETCH_MISFIT = 0.12  # A gain between the two parts can leave this much, and break neither.
STRETCH_FACTOR = 1.5  # Halfway to mph for m/s, the smallest error of unit.
STRETCH_MARGIN_S = 1  # A stretch is masked out to where the relation has held for so long.

# validation/sensors.py
RANGE_TRIM_S = 1
TURNING_YAW_RATE, TURNING_AY, CORNERING_AY = 0.06, 1, 3  # Ranges that prove a turn.
CORNERING_PRODUCT = 0.1  # The mean of ay x yaw_rate that proves motion.
CHANGING_SPEED, CHANGING_AX = 3, 0.3  # Ranges that prove a change of speed.
MOVING_S, PARKED_SPEED = 3, 1.5
PROOF_AVERAGED_S = 1
TYPICAL_WHEEL_RADIUS_M = 0.32
STUCK_S, STUCK_READINGS = 0.8, 6
CLIPPED_ROWS, CLIPPED_READINGS = 3, 2
CLIPPED_PEAK_SHARE = 0.5  # An extreme value that is nearer to zero is no sensor's limit.
STUCK_FLOORS, CLIPPED_FLOORS = 3, 1  # How far the redundant channels move meanwhile.
PLATEAU_BAND = 0.1, 0.9  # The quantiles between which that is measured.
COARSE_PLATEAUS = 20  # With more, the sensor repeats each of its readings.
MAX_PLATEAUS = 2000  # Bounds the time taken.
DILUTED_RUN_S = 1800  # A longer run is searched even if its constraints hold.
FREEZE_HISTORY_ROWS, FREEZE_MIN_ROWS = 100, 20
FREEZE_CHANGING_SHARE, FREEZE_STEP_RATIO = 0.9, 5
MOVED_AZ, MOVED_S = 5, 3  # No crest takes half of gravity away for so long.
SATURATION_BAND = 0.05  # A share of the limit.

# diagnosis/faults.py. A penalty is in the unit of a score: the logarithm of a misfit.
PENALTY_PER_CHANNEL, MIRROR_PENALTY = 0.25, 0.75  # For each channel but the first, and at most.
SIGN_PENALTIES = {"x": 0.3, "longitude": 1.5, "latitude": 2}  # East and north are seldom wrong.
NORTH_ERROR = math.radians(15)  # Magnetic north and the mean sideslip turn a compass by less.
PENALTY_PER_UNIT_RANK = 0.02  # The more common unit wins a tie.
UNLIKELY_UNIT_PENALTY = 0.3  # For a unit with a sign, or undoing a conversion that was never made.
SWAP_PENALTY, SCALE_PENALTY = 0.15, 0.4
ANY_GAIN, MAX_WRONG_SCALE = (0.01, 100), 1.9  # A speed in mph is 2.24 times too large.

# diagnosis/delays.py
LATE_PENALTY, EARLY_PENALTY = 0.02, 0.25  # Sensors are late far more often than early.
DELAY_PENALTY_PER_S = 0.1
MIN_DELAY_S, MAX_LAG_CELLS = 0.06, 25
EXACT_RESIDUAL = 0.005
IN_TIME_RESIDUAL = _by_kind(EXACT_RESIDUAL, 0.01) | {"weak": 0.1}  # Below it, no lag is sought,
LAG_SUSPECT_RESIDUAL = 0.3  # and above this one, any is.
INCONCLUSIVE_RESIDUAL, INCONCLUSIVE_LAG_S = 0.2, 0.12  # One maneuver must show either.
SMALL_LAG_S = 0.05
OWN_SHIFT_RATIO = 1.5  # A channel that is so much later than its group is not one of it.
IN_TIME_CORRELATION, LAG_IMPROVEMENT = 0.97, 0.85
LAG_CORRELATION, LAG_BIAS_PER_S = 0.6, 0.02

# diagnosis/orientation.py
ROTATION_PENALTY, MOUNTING_PENALTY, PENALTY_PER_SENSOR_RANK = 0.45, 1.2, 0.05
NEGATED_PENALTY = 0.3
FACE_UP_ANGLE = math.radians(45)  # A sensor that reads +1 g this near to its z does not negate it.
HALF_TURN_MARGIN = math.radians(30)  # The sideslip at a sensor biases its yaw in slow, tight turns.
TYPICAL_SPEED = 10  # Stands in where no speed is mapped.
MAX_HEADING_PERIOD_S = 0.25  # The gyro stands in for a slower heading.
MIN_TURNED_CORRELATION = 0.3  # Of the turned force with the drive's. Below it, none is tried.
MIN_MOUNTING_ANGLE, SQUARE_ANGLE = math.radians(10), math.radians(2)
MAX_HEADING_ERROR, MAX_SQUARE_HEADING_ERROR = math.radians(5), math.radians(15)
STANDARD_ERRORS = 2

# diagnosis/sources.py
SOURCE_PENALTY = 1.5

# diagnosis/trials.py and diagnosis/search.py
MAX_FAULTS = 12
PART_PENALTY = 0.55  # Less likely faults are not sought in a part of a run, where more fits.
TIE_SCORE = 0.18
PLAUSIBLE_BONUS = 1.5  # For each channel that a fix brings within a car's limits.
TIGHT_MISFIT, TIGHT_S = 0.1, 3
WORSENED_MISFIT = 0.1
MATCHED_RATIO, MATCHED_MISFIT = 1.2, 0.02  # Within ratio x misfit + this, two fits are alike.
IMPROVED_RATIO = 0.55  # Of the misfit after a fix to that before.
GAIN_MARGIN, UNIT_GAIN_MARGIN = 2, 1.2  # The most by which a repaired relation's sides differ.
GROSS_FACTOR = 5  # No slide, banking or sensor's position imitates a larger one.
GROSS_EXCESS = 1.6  # Of a value to a car's limit. The roll of a sensor on its side gives 1.4.
ROUGH_EVIDENCE_S, ROUGH_CORRELATION = _by_kind(5, 20), 0.5
STRONG_MISFIT, STRONG_EVIDENCE_S = 0.2, 5  # What it takes to go against a stated unit.
MIN_OVERLAP = 0.6  # Of a relation's evidence, which a fix must leave.
SPOILT_SHARE = 0.25  # Of the time that a fix repairs, for which it may break what held.
LATE_RESIDUAL = _by_kind(0.35, 0.3)
DELAY_GAIN, ONE_TURN_DELAY_GAIN = Gain(1.04, 1.0), Gain(2.0, 0.0)

# diagnosis/ambiguity.py
SURE_SCORE = Gain(0.0, 2.2)  # The least by which an error must outweigh its penalty.
SURE_DELAY_GAIN, SURELY_LATE_RESIDUAL = Gain(1.05, 3.0), 0.25
MAX_SHIFTED_SHARE = 1 / 15  # Of a run. A longer shift may fit by moving a faulty end out of it.
ERROR_DELAY_S, DELAY_PERIODS = 0.185, 1.5  # A filter may account for less.
POSITION_DELAY_S = 0.7  # The filter of a satellite receiver may account for less,
PLACEMENT_DELAY_S = 0.4  # and the place of a sensor for less than this.
LONG_LAG_GAIN = Gain(1.25, 0.5)  # It shows that a channel is later still, even behind a filter.
STEERING_LEAD_S = 0.5  # A car at its limit answers the steering so late.
CLEAR_DELAY_S, CLEAR_DELAY_PERIODS = 0.075, 3  # Enough for fast sensors.
CLEAR_RESIDUAL = _by_kind(0.04, 0.12)  # A shift that leaves more must cut the residual
FILTERED_GAIN = 2.1  # by this factor.
SLOW_FILTER_S, UNFILTERED_S = 0.6, 0.21  # A filter with a longer delay is wider than the latter.
# Tight enough to tell g from 10, the speed that test signals most often have.
PRECISE_MISFIT, PRECISE_GAIN_ERROR = 0.03, 0.01
BANKING_FACTOR = 2.5  # The most by which a banked road changes the ay that includes gravity.
WEAK_MISFIT = 0.25
MAX_LIKELY_GAIN = 20  # Only radians that were read as degrees are smaller.
SPIN_S = 15  # No spin lasts longer.
SPIN_RATIO = 0.22  # Of the misfit after a fix to that before.
BOTH_WAYS_SHARE = 0.25  # Of a signal's peak, reached in each direction.
