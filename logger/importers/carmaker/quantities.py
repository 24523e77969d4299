"""What CarMaker's quantities mean. Their axes and signs are ISO 8855, like the channels'."""

from collections import abc

from simlog.schemas import units
from simlog.schemas.channels import CHANNELS
from simlog.schemas.mapping import Absent, ChannelSource, Mapping, TimeSource

TIME = "Time"
_PARK = -9  # The gear number of an automatic's P.

QUANTITIES: dict[str, tuple[str, ...]] = {
    "ax": ("Car.ax", "Vhcl.PoI.ax_1", "Car.Gen.ax_1"),
    "ay": ("Car.ay", "Vhcl.PoI.ay_1", "Car.Gen.ay_1"),
    "az": ("Car.az", "Vhcl.PoI.az_1"),
    "vx": ("Car.vx", "Car.Gen.vx_1", "Vhcl.PoI.vx_1"),
    "vy": ("Car.vy",),
    "vz": ("Car.vz",),
    "speed": ("Car.v", "Vhcl.v"),
    "x": ("Car.tx", "Vhcl.PoI.x"),
    "y": ("Car.ty", "Vhcl.PoI.y"),
    "z": ("Car.tz", "Vhcl.PoI.z"),
    "roll": ("Car.Roll", "Vhcl.Roll"),
    "pitch": ("Car.Pitch", "Vhcl.Pitch"),
    "yaw": ("Car.Yaw", "Vhcl.Yaw"),
    "roll_rate": ("Car.RollVel", "Vhcl.RollVel"),
    "pitch_rate": ("Car.PitchVel", "Vhcl.PitchVel"),
    "yaw_rate": ("Car.YawRate", "Vhcl.YawRate", "Car.YawVel"),
    "sideslip": ("Car.SideSlipAngle",),
    "steering_wheel_angle": ("Steer.WhlAng", "Vhcl.Steer.Ang", "DM.Steer.Ang"),
    "throttle": ("DM.Gas",),
    "brake": ("DM.Brake",),
    "gear": ("DM.GearNo", "Vhcl.GearNo"),
    **{
        f"wheel_speed_{w.lower()}": (f"Car.WheelSpd_{w}", f"Vhcl.{w}.rotv", f"PT.W{w}.rotv")
        for w in ("FL", "FR", "RL", "RR")
    },
    "mu": ("Car.muRoadFL", "Car.muRoadFR", "Car.muRoadRL", "Car.muRoadRR"),
}
"""Each channel's quantities, best first."""


def map_quantities(
    columns: abc.Mapping[str, str | None], stream: str
) -> tuple[Mapping, dict[str, list[str]]]:
    """The mapping of a stream of CarMaker quantities, and each channel's unused alternatives.

    `columns` gives each name's unit: SI in an ERG file, a display unit such as deg in a text
    export, or None for SI. A quantity whose unit does not suit its channel is not mapped.
    """
    channels: dict[str, ChannelSource | None] = {}
    alternatives = {}
    for channel, names in QUANTITIES.items():
        target = CHANNELS[channel].unit
        found = [n for n in names if n in columns and units.converts(_unit(columns[n]), target)]
        if not found:
            continue
        entry: dict[str, object] = {"from": f"{stream}:{found[0]}"}
        if (unit := _unit(columns[found[0]])) not in (None, target):
            entry["unit"] = unit
        if channel == "gear":
            entry["absent"] = Absent(field=found[0], equals=_PARK)
        channels[channel] = ChannelSource.model_validate(entry)
        if found[1:]:
            alternatives[channel] = [f"{stream}:{name}" for name in found[1:]]
    time = None
    if TIME in columns:
        time = TimeSource.model_validate({"from": TIME, "unit": _unit(columns[TIME]) or "s"})
    return Mapping(time=time, channels=channels), alternatives


def _unit(unit: str | None) -> str | None:
    return None if unit is None or unit.strip() in ("", "-") else unit.strip()
