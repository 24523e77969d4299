"""The game's structures, each declared once, and their decoding to Arrow.

A field is `name:type`. Types are `i` (int32), `f` (float32), `q` (int64), `b` (a byte) and `w`
(UTF-16 text), with an optional count. Names are the game's own. One that starts with `_` is
skipped and never stored.
"""

import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.logger.bridges.assetto import simlog_telemetry

_TYPES = {"i": "<i4", "f": "<f4", "q": "<i8", "b": "u1", "w": "<u2"}


class StructLayout:
    """A little-endian C structure. `ends` holds the characters that end its text."""

    def __init__(self, name: str, fields: str, ends: str = "\0") -> None:
        self.name = name
        self._end = re.compile(f"[{ends}]")
        declared = [re.split(r":(\w)", word) for word in fields.split()]
        self._dtype = np.dtype(
            [(field, _TYPES[kind], (int(count or 1),)) for field, kind, count in declared],
            align=True,
        )
        self.size = self._dtype.itemsize
        self._kinds = {field: kind for field, kind, _ in declared if not field.startswith("_")}

    def offset(self, field: str) -> int:
        assert self._dtype.fields is not None
        return int(self._dtype.fields[field][1])

    def unpacker(self, **formats: str) -> struct.Struct:
        """A fast reader of a few fields, given in their order with a `struct` format each."""
        combined = "<"
        for field, field_format in formats.items():
            combined += f"{self.offset(field) - struct.calcsize(combined)}x{field_format}"
        return struct.Struct(combined)

    def values(self, data: bytes) -> dict[str, Any]:
        """One structure as Python numbers, lists and text."""
        record = np.frombuffer(data, self._dtype, 1)[0]
        values: dict[str, Any] = {}
        for field, kind in self._kinds.items():
            value = record[field]
            if kind == "w":
                values[field] = self._text(value.tobytes())
            else:
                values[field] = value.item() if len(value) == 1 else value.tolist()
        return values

    def columns(self, structures: Sequence[bytes]) -> dict[str, pa.Array]:
        """A column for each field. Arrays become lists of fixed size."""
        records = np.frombuffer(b"".join(structures), self._dtype)
        columns = {}
        for field, kind in self._kinds.items():
            values = records[field]
            if kind == "w":
                texts = [self._text(units.tobytes()) for units in values]
                columns[field] = pa.array(texts, pa.string())
                continue
            flat = pa.Array.from_buffers(
                pa.from_numpy_dtype(values.dtype),
                values.size,
                [None, pa.py_buffer(values.tobytes())],
            )
            width = values.shape[1]
            columns[field] = flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)
        return columns

    def _text(self, units: bytes) -> str:
        return self._end.split(units.decode("utf-16-le", "replace"), maxsplit=1)[0]


_PHYSICS = """
    packetId:i gas:f brake:f fuel:f gear:i rpms:i steerAngle:f speedKmh:f velocity:f3 accG:f3
    wheelSlip:f4 wheelLoad:f4 wheelsPressure:f4 wheelAngularSpeed:f4 tyreWear:f4 tyreDirtyLevel:f4
    tyreCoreTemperature:f4 camberRAD:f4 suspensionTravel:f4 drs:f tc:f heading:f pitch:f roll:f
    cgHeight:f carDamage:f5 numberOfTyresOut:i pitLimiterOn:i abs:f kersCharge:f kersInput:f
    autoShifterOn:i rideHeight:f2 turboBoost:f ballast:f airDensity:f airTemp:f roadTemp:f
    localAngularVel:f3 finalFF:f performanceMeter:f engineBrake:i ersRecoveryLevel:i
    ersPowerLevel:i ersHeatCharging:i ersIsCharging:i kersCurrentKJ:f drsAvailable:i drsEnabled:i
    brakeTemp:f4 clutch:f tyreTempI:f4 tyreTempM:f4 tyreTempO:f4 isAIControlled:i
    tyreContactPoint:f12 tyreContactNormal:f12 tyreContactHeading:f12 brakeBias:f localVelocity:f3
"""
_ACC_PHYSICS = """
    P2PActivations:i P2PStatus:i currentMaxRpm:i mz:f4 fx:f4 fy:f4 slipRatio:f4 slipAngle:f4
    tcInAction:i absInAction:i suspensionDamage:f4 tyreTemp:f4 waterTemp:f brakePressure:f4
    frontBrakeCompound:i rearBrakeCompound:i padLife:f4 discLife:f4 ignitionOn:i starterEngineOn:i
    isEngineRunning:i kerbVibration:f slipVibrations:f gVibrations:f absVibrations:f
"""
_GRAPHICS = """
    packetId:i status:i session:i currentTime:w15 lastTime:w15 bestTime:w15 split:w15
    completedLaps:i position:i iCurrentTime:i iLastTime:i iBestTime:i sessionTimeLeft:f
    distanceTraveled:f isInPit:i currentSectorIndex:i lastSectorTime:i numberOfLaps:i
    tyreCompound:w33 replayTimeMultiplier:f normalizedCarPosition:f
"""
_CONDITIONS = """
    idealLineOn:i isInPitLane:i surfaceGrip:f mandatoryPitDone:i windSpeed:f windDirection:f
"""
_ACC_GRAPHICS = f"""
    activeCars:i carCoordinates:f180 carID:i60 playerCarID:i penaltyTime:f flag:i penalty:i
    {_CONDITIONS} isSetupMenuVisible:i mainDisplayIndex:i secondaryDisplayIndex:i TC:i TCCut:i
    EngineMap:i ABS:i fuelXLap:f rainLights:i flashingLights:i lightsStage:i exhaustTemperature:f
    wiperLV:i driverStintTotalTimeLeft:i driverStintTimeLeft:i rainTyres:i sessionIndex:i
    usedFuel:f deltaLapTime:w15 iDeltaLapTime:i estimatedLapTime:w15 iEstimatedLapTime:i
    isDeltaPositive:i iSplit:i isValidLap:i fuelEstimatedLaps:f trackStatus:w33
    missingMandatoryPits:i clock:f directionLightsLeft:i directionLightsRight:i globalYellow:i
    globalYellow1:i globalYellow2:i globalYellow3:i globalWhite:i globalGreen:i globalChequered:i
    globalRed:i mfdTyreSet:i mfdFuelToAdd:f mfdTyrePressure:f4 trackGripStatus:i rainIntensity:i
    rainIntensityIn10min:i rainIntensityIn30min:i currentTyreSet:i strategyTyreSet:i gapAhead:i
    gapBehind:i
"""
_STATIC = """
    smVersion:w15 acVersion:w15 numberOfSessions:i numCars:i carModel:w33 track:w33
    _playerName:w33 _playerSurname:w33 _playerNick:w33 sectorCount:i maxTorque:f maxPower:f
    maxRpm:i maxFuel:f suspensionMaxTravel:f4 tyreRadius:f4 maxTurboBoost:f deprecated1:f
    deprecated2:f penaltiesEnabled:i aidFuelRate:f aidTireRate:f aidMechanicalDamage:f
    aidAllowTyreBlankets:i aidStability:f aidAutoClutch:i aidAutoBlip:i hasDRS:i hasERS:i
    hasKERS:i kersMaxJ:f engineBrakeSettingsCount:i ersPowerControllerCount:i trackSPlineLength:f
    trackConfiguration:w33 ersMaxJ:f isTimedRace:i hasExtraLap:i carSkin:w33
    reversedGridPositions:i pitWindowStart:i pitWindowEnd:i
"""

PHYSICS = StructLayout("ac/physics", _PHYSICS)
GRAPHICS = StructLayout(
    "ac/graphics", f"{_GRAPHICS} carCoordinates:f3 penaltyTime:f flag:i {_CONDITIONS}"
)
STATIC = StructLayout("ac/static", _STATIC)

ACC_PHYSICS = StructLayout("acc/physics", _PHYSICS + _ACC_PHYSICS)
ACC_GRAPHICS = StructLayout("acc/graphics", _GRAPHICS + _ACC_GRAPHICS)
ACC_STATIC = StructLayout("acc/static", f"{_STATIC} isOnline:i dryTyresName:w33 wetTyresName:w33")
ACC_GRAPHICS_ROW = StructLayout("acc/graphics", f"{_GRAPHICS} {_ACC_GRAPHICS} playerCoordinates:f3")
"""The page, followed by the player's own entry of `carCoordinates`."""

PAGES = {
    "ac": {"physics": PHYSICS, "graphics": GRAPHICS, "static": STATIC},
    "acc": {"physics": ACC_PHYSICS, "graphics": ACC_GRAPHICS, "static": ACC_STATIC},
}

HANDSHAKE = StructLayout(
    "ac/HandshakerResponse",
    "carName:w50 _driverName:w50 identifier:i version:i trackName:w50 trackConfig:w50",
    ends="\0%",
)
CAR_INFO = StructLayout(
    "ac/RTCarInfo",
    """
    _identifier:b4 _size:i speedKmh:f speedMph:f speedMs:f isAbsEnabled:b isAbsInAction:b
    isTcInAction:b isTcEnabled:b isInPit:b isEngineLimiterOn:b accGVertical:f accGHorizontal:f
    accGFrontal:f lapTime:i lastLap:i bestLap:i lapCount:i gas:f brake:f clutch:f engineRPM:f
    steer:f gear:i cgHeight:f wheelAngularSpeed:f4 slipAngle:f4 slipAngleContactPatch:f4
    slipRatio:f4 tyreSlip:f4 ndSlip:f4 load:f4 Dy:f4 Mz:f4 tyreDirtyLevel:f4 camberRAD:f4
    tyreRadius:f4 tyreLoadedRadius:f4 suspensionHeight:f4 carPositionNormalized:f carSlope:f
    carCoordinates:f3
    """,
)

APP_CAR = StructLayout("ac/app/car", simlog_telemetry.CAR)
APP_OPPONENT = StructLayout("ac/app/opponent", simlog_telemetry.OPPONENT)

STAMP = StructLayout("stamp", "t_sim_ns:q t_receive_ns:q episode:i lap:i")
"""What simlog adds to every row."""
