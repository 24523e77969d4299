"""A cell as a race, and the game's settings for it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from simlog.logger.bridges.assetto.ini import Sections, read_ini, write_ini
from simlog.logger.bridges.assetto.install import STEAM_ID, GameFolders
from simlog.logger.runs.inputs import Input, file_version, version_of
from simlog.schemas.errors import SimlogError, suggest
from simlog.schemas.tags import TagValue
from simlog.schemas.userfiles import UserModel

DURATION_S = 300.0
WINDOW = (1280, 720)

_RACE_SESSION = 3
_MIN_GRIP = 85
_MAX_LAP_S = 1800.0
_ROAD_WARMER_C = 8
_ENDLESS = 9999
_NOON_H, _SUN_DEG_PER_H = 13, 16
_OFF = {"ACTIVE": 0}
_FIXED_SETTINGS: dict[str, Sections] = {
    "assists.ini": {
        "ASSISTS": {
            **dict.fromkeys(("AUTO_SHIFTER", "AUTO_CLUTCH", "AUTO_BLIP", "TYRE_BLANKETS"), 1),
            **dict.fromkeys(("ABS", "TRACTION_CONTROL"), 1),  # As the car's maker has them.
            **dict.fromkeys(("STABILITY_CONTROL", "IDEAL_LINE", "DAMAGE"), 0),
            **dict.fromkeys(("FUEL_RATE", "TYRE_WEAR"), 0),
        }
    },
    "video.ini": {
        "VIDEO": {"FULLSCREEN": 0, "WIDTH": WINDOW[0], "HEIGHT": WINDOW[1]},
        "CAMERA": {"MODE": "DEFAULT"},  # Not a headset or three screens.
    },
    "camera_manager.ini": {"LAST_CAMERA": {"MODE": 2, "DRIVABLE_MODE": 2}},
    "controls.ini": {"ACTIVATE_AI": {"KEY": f"0x{ord('C'):X}"}},
    "gameplay.ini": {
        **dict.fromkeys(("VIRTUAL_MIRROR", "OVERLAY_LEADERBOARD"), _OFF),
        **{
            section: {"IS_ACTIVE": 0}
            for section in ("TIME_DIFFERENCE", "DAMAGE_DISPLAYER", "DRIVER_NAME_DISPLAYER")
        },
    },
}
_APP_SWITCHES = {"python.ini": "ACTIVE", "acos.ini": "VISIBLE"}
"""The apps, which would paint pedals and steering into the picture."""
_DRIVING_FILES = {
    "car": ("data.acd", "data/*"),
    "track": ("data/surfaces.ini", "ai/fast_lane.ai", "*/data/surfaces.ini", "*/ai/fast_lane.ai"),
}
"""The files that decide how a car drives on a track, in any of its layouts."""


def _hours(value: Any) -> Any:
    clock = re.fullmatch(r"(\d{1,2}):([0-5]\d)(?::[0-5]\d)?", str(value).strip())
    return int(clock[1]) + int(clock[2]) / 60 if clock else value


def _percent(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip().removesuffix("%")
    return round(value * 100, 6) if 0 < value <= 1 else value


FolderName = Annotated[
    str, BeforeValidator(str), Field(pattern=r"^[^\x00-\x1f;/\\:]*$", max_length=100)
]


class Race(UserModel):
    """Names are those of folders below the game's `content`."""

    track: FolderName
    car: FolderName
    track_layout: FolderName = ""
    opponents: int = Field(default=0, ge=0, le=63)
    grip: Annotated[float, BeforeValidator(_percent)] = 100
    weather: FolderName = "3_clear"
    time_of_day: Annotated[float, BeforeValidator(_hours)] = Field(default=13, ge=8, le=18)
    opponent_level: int = Field(default=100, ge=70, le=100)
    air_c: int = Field(default=22, ge=0, le=45)
    duration_s: float | None = Field(default=None, gt=0, le=86_400)
    laps: int | None = Field(default=None, ge=1, le=1000)
    repeat: int = 0
    """Only tells cells apart, to drive the same race several times."""

    @model_validator(mode="after")
    def _can_be_raced(self) -> "Race":
        if not _MIN_GRIP <= self.grip <= 100:
            raise ValueError(
                f"grip is {self.grip:g}%, and the game has {_MIN_GRIP} to 100%. "
                "For a slippery road, use --sim builtin and mu."
            )
        if self.opponent_level != 100 and not self.opponents:
            raise ValueError(
                "opponent_level (or ai_level) changes nothing without opponents: the game's AI "
                "drives the recorded car at 100 whatever it is. Leave it out, or add an "
                "[[exclude]] of it with opponents = 0."
            )
        return self

    @property
    def seconds(self) -> float:
        """The most driving to record."""
        return self.duration_s or (_MAX_LAP_S * self.laps if self.laps else DURATION_S)

    def installed(self, folders: GameFolders) -> "Race":
        """With names as the game spells them. Raises an error for what the game lacks."""
        content = folders.game / "content"
        track = _choose(_subfolders(content / "tracks"), self.track, "track")
        track_folder = content / "tracks" / track
        layouts = [path.parent.name for path in track_folder.glob("*/ai")]
        layout = ""
        if self.track_layout:
            layout = _choose(layouts, self.track_layout, f"layout of {track}")
        elif layouts and not (track_folder / "ai").is_dir():
            raise SimlogError(f"{track} needs a track_layout.", suggest("", layouts))
        boxes = _pit_boxes(track_folder / "ui" / layout / "ui_track.json")
        if boxes is not None and self.opponents >= boxes:
            raise too_many_cars(track, boxes)
        car = _choose(_subfolders(content / "cars"), self.car, "car")
        weather = _choose(_subfolders(content / "weather"), self.weather, "weather")
        names = {"track": track, "track_layout": layout, "car": car, "weather": weather}
        return self.model_copy(update=names)

    def inputs(self, folders: GameFolders) -> dict[str, Input]:
        """The hashes of the installed car's physics, and of the track's surfaces and AI lines."""
        inputs = {}
        for tag, name in (("car", self.car), ("track", self.track)):
            folder = folders.game / "content" / f"{tag}s" / name
            found = (path for pattern in _DRIVING_FILES[tag] for path in folder.glob(pattern))
            hashes: dict[str, TagValue] = {
                path.relative_to(folder).as_posix(): file_version(path)
                for path in sorted(found)
                if path.is_file()
            }
            if hashes:
                inputs[tag] = Input(version_of(hashes), hashes)
        return inputs


def _pit_boxes(description: Path) -> int | None:
    """As the track's author states them, if at all. Many such files are no valid JSON."""
    with suppress(OSError):
        if stated := re.search(rb'"pitboxes"\s*:\s*"?\s*([1-9]\d{0,3})', description.read_bytes()):
            return int(stated[1])
    return None


def too_many_cars(track: str, pit_boxes: int) -> SimlogError:
    """The game would drop cars, and put the recorded one at the world's origin."""
    return SimlogError(
        f"{track} has pit boxes for {pit_boxes} cars, the recorded one included.",
        f"Give at most {pit_boxes - 1} opponents.",
    )


def _choose(names: list[str], name: str, what: str) -> str:
    for candidate in names:
        if candidate.casefold() == name.strip().casefold():
            return candidate
    raise SimlogError(f'the game has no {what} "{name}".', suggest(name, sorted(names)))


def _subfolders(parent: Path) -> list[str]:
    return [path.name for path in parent.glob("*") if path.is_dir()]


def changed_files(folders: GameFolders) -> list[Path]:
    names = ("race.ini", *_FIXED_SETTINGS, *_APP_SWITCHES)
    return [folders.game / "steam_appid.txt", *(folders.cfg / name for name in names)]


def configure(folders: GameFolders, race: Race) -> None:
    """Write all of `changed_files`. The game rewrites some as it exits, so do it at each start."""
    (folders.game / "steam_appid.txt").write_text(STEAM_ID, "ascii")
    write_ini(folders.cfg / "race.ini", _race_ini(folders, race), fresh=True)
    for name, sections in _FIXED_SETTINGS.items():
        write_ini(folders.cfg / name, sections)
    for name, key in _APP_SWITCHES.items():
        path = folders.cfg / name
        if with_key := [section for section, keys in read_ini(path).items() if key in keys]:
            write_ini(path, {section: {key: 0} for section in with_key})


def _race_ini(folders: GameFolders, race: Race) -> Sections:
    skins = sorted(_subfolders(folders.game / "content/cars" / race.car / "skins")) or [""]
    cars = {
        f"CAR_{number}": {
            "MODEL": race.car if number else "-",
            "MODEL_CONFIG": "",
            "SKIN": skins[number % len(skins)],
            "SETUP": "",
            "DRIVER_NAME": f"Car {number}",
            "NATIONALITY": "",
            **dict.fromkeys(("BALLAST", "RESTRICTOR", "AI_AGGRESSION"), 0),
            "AI_LEVEL": 100,  # It multiplies the race's level.
        }
        for number in range(race.opponents + 1)
    }
    return {
        "RACE": {
            "TRACK": race.track,
            "CONFIG_TRACK": race.track_layout,
            "MODEL": race.car,
            "MODEL_CONFIG": "",
            "SKIN": skins[0],
            "CARS": len(cars),
            "AI_LEVEL": race.opponent_level,
            "RACE_LAPS": _ENDLESS,
            **dict.fromkeys(("FIXED_SETUP", "PENALTIES", "JUMP_START_PENALTY", "DRIFT_MODE"), 0),
        },
        **cars,
        # A race, since in other sessions the AI may wait minutes before it leaves the pits.
        "SESSION_0": {
            "NAME": "Race",
            "TYPE": _RACE_SESSION,
            "LAPS": _ENDLESS,
            "DURATION_MINUTES": 0,
            "SPAWN_SET": "START",
            "STARTING_POSITION": len(cars),
        },
        "DYNAMIC_TRACK": {
            "SESSION_START": f"{race.grip:g}",
            "RANDOMNESS": 0,
            "LAP_GAIN": _ENDLESS,  # Laps for each percent of grip gained.
            "SESSION_TRANSFER": 0,
        },
        "TEMPERATURE": {"AMBIENT": race.air_c, "ROAD": race.air_c + _ROAD_WARMER_C},
        "WEATHER": {"NAME": race.weather},
        "LIGHTING": {
            "SUN_ANGLE": f"{(race.time_of_day - _NOON_H) * _SUN_DEG_PER_H:.2f}",
            "TIME_MULT": 0,
            "CLOUD_SPEED": 0.2,
        },
        "WIND": dict.fromkeys(("SPEED_KMH_MIN", "SPEED_KMH_MAX", "DIRECTION_DEG"), 0),
        **dict.fromkeys(("REMOTE", "REPLAY", "BENCHMARK"), _OFF),
        "GHOST_CAR": {"RECORDING": 0, "PLAYING": 0},
    }
