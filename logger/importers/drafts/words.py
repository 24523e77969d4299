"""Splitting a column's name into words, and what each word means in a vehicle's log."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

# Each meaning, and the words for it. A word may stand for several meanings, as `gyro` does.
_MEANINGS = {
    "acc": "a ac acc accel accl acce acceleration accelerations accelerometer accele acel "
    "aceleracion aceleracao accelerazione przyspieszenie beschleunigung beschl gforce gf "
    "加速度 가속도 ускорение",
    "vel": "v vel velo velocity velocities speed speeds spd geschw geschwindigkeit vitesse "
    "velocidad velocidade velocita snelheid hastighet hastighed nopeus rychlost predkosc hiz "
    "kecepatan viteza sebesseg brzina fart скорость 速度 속도",
    "acc vertical": "au",
    "omega vertical": "wu",
    "vel vertical": "vu",
    "acc sideways": "aq",
    "vel forward": "vf",
    "vel x": "ux",
    "pos x": "px",
    "pos y": "py",
    "pos z": "pz",
    "vel y": "uy",
    "vel z": "uz",
    "vel north": "vn",
    "vel east": "ve",
    "vel car": "vss vanz sog speedo speedometer tacho groundspeed vcar 车速 車速",
    "gyro": "gyro gy gyr gyros gyroscope giroscopio drehrate 角速度",
    "angular": "angular rot rotation rotational",
    "angular vel": "av",
    "acc forward": "af",
    "rate": "rate rates rt dot d",
    "omega": "omega w",
    "linear": "linear lin",
    "angle": "angle angles ang angl an winkel angulo angolo euler attitude orientation ori 角 角度",
    "pos": "pos position positions posn pose translation coord coordinate coordinates loc utm",
    "world": "world global map enu",
    "x": "x xo",
    "y": "y yo",
    "z": "z zo",
    "long": "long lon lng lgt",
    "lat": "lat",
    "forward": "longitudinal longi longl forward fwd inline langs laengs surge 纵向 前後",
    "sideways": "lateral latl later transverse transversal trans quer sway centripetal "
    "cornering 横向 侧向 横",
    "vertical": "vertical vert ver up down heave hoch 垂向",
    "east": "east easting",
    "north": "north northing",
    "latitude": "latitude latitud latitudine lattitude lati breitengrad breite enlem lintang "
    "широта 纬度 緯度 위도",
    "longitude": "longitude longitud longitudine longtitude laengengrad langengrad долгота "
    "boylam bujur 经度 経度 경도",
    "altitude": "altitude alt altitud elevation elev ele hoehe hohe msl hmsl 海拔",
    "height": "height hgt",
    "roll": "roll wank roulis rollio 侧倾 横滚 ロール",
    "pitch": "pitch nick tangage beccheggio 俯仰 ピッチ",
    "yaw": "yaw gier lacet imbardata guinada 横摆 偏航 ヨー",
    "yaw rate": "yr yrs psip 横摆角速度 偏航角速度 ヨーレート ヨーレイト",
    "turn": "turn turning giro",
    "psi": "psi",
    "phi": "phi",
    "theta": "theta",
    "r": "r",
    "heading": "heading hdg head azimuth azi",
    "course": "course bearing kurs rumbo 航向 方位",
    "track": "track direction",
    "slip": "slip",
    "sideslip": "sideslip beta schwimm vsa ssa 质心侧偏",
    "side": "side drift",
    "steer": "steer steering steered steerings str strg ste stg lenk lenkung sterzo stuur "
    "转向 操舵 조향",
    "steer hand": "sw stw hw swa sas handwheel direksiyon lenkrad volant volante 方向盘",
    "steer hand angle": "lwi lrw hwa rattvinkel 方向盘转角",
    "hand": "hand h column pinion",
    "delta": "delta",
    "delta front": "df",
    "road": "road tire tyre",
    "wheel": "wheel wheels whl whe roue",
    "wheel vel": "ws wss wspd radgeschw radgeschwindigkeit raddrehzahl 轮速",
    "wheel angle": "rwa radlenkwinkel radwinkel 前轮转角",
    "front": "front frnt f",
    "rear": "rear back",
    "left": "left l",
    "right": "right",
    "front left": "fl lf vl",
    "vel front left": "vfl",
    "vel front right": "vfr",
    "front right": "fr rf vr",
    "rear left": "rl lr hl bl",
    "rear right": "rr hr br",
    "throttle": "throttle thr thro throt thrtl gas tps aps pps accr accelerator fahrpedal gaspedal "
    "app aped acelerador acceleratore accelerateur drosselklappe farfalla papillon 油门 アクセル",
    "brake": "brake brakes braking brk brems bremse frein freno freio 刹车 制动 ブレーキ",
    "pedal": "pedal ped pedl pdl",
    "input": "input inputs norm normalized normalised",
    "gear": "gear gang marcha marcia rapport 档位",
    "lap": "lap laps runde vuelta",
    "mu": "mu friction",
    "car": "body vehicle veh car ego ground fahr fzg fahrzeug chassis vehiculo veiculo veicolo "
    "vehicule coche voiture",
    "size": "total tot mag magnitude modulo modulus resultant",
    "centre": "cg cog com",
    "g": "g gs",
}
_NEUTRAL = """gps gnss ins imu obd obdii can canbus ecu esp esc abs vdc vsc eps sensor sensors sens
    data value values val field msg signal sig channel correvit base link true truth gt
    actual act actl meas measured current cur curr report status state states info feedback fb
    twist odom odometry fix location motion dynamics kinematics of or the over in at to absolute
    number num no nr n count axis force based nav navigation filtered filt corrected comp mean avg
    average local log out output level engaged selected dyn phys telemetry physics wgs stat vhcl
    wert decimal dd pot mpu bno bmi icm lsm xsens sbg vectornav novatel oxts ublox adma vbox
    encoder enc odo 开度 開度"""
_SECONDARY = """raw calc calculated computed derived est estimate estimated smooth smoothed noisy
    unfiltered uncalibrated uncal rel relative indicated display displayed dash cluster manifold
    hor horizontal user ref reference sim model device phone roh kf ekf ukf free"""
_COMMAND = "cmd command commanded commands req request requested demand control ctrl action"
# With one of these, a column holds something about a quantity, or that of something else.
_OTHER = """accuracy acu precision std stddev stdev sd sigma var variance cov covariance err error
    errors dop valid validity invalid quality qf qual flag flags fault checksum crc counter cnt
    sign dir offset bias limit lim max min maximum minimum peak best last previous prev next
    set diff difference gain threshold
    temp temperature pres press pressure druck torque trq moment volt volts voltage power energy
    engine eng motor fan pump turbo shaft wind air cruise susp suspension damper shock ride
    magnetic magnetometer gravity grav jerk time timestamp stamp distance dist age delay latency
    mode switch light lamp lights active enable enabled ratio combined id index type pulse
    pulses ticks radius curvature load wear gradient slope balance parking park hold warning"""
_FOREIGN = """radar lidar lead leader obj object objects obstacle obstacles opponent lane camera cam
    gimbal target tgt desired des setpoint goal plan planned planning predicted pred trajectory"""
_UNITS = {
    "km/h": "kph kmh kmph kmhr",
    "mph": "mph",
    "m/s": "mps",
    "m/s^2": "mps2 ms2 mss mpss",
    "deg": "deg degree degrees grad",
    "deg/s": "dps degps degs degpersec",
    "rad": "rad radian radians",
    "rad/s": "radps rads rps radpersec",
    "%": "pct percent percentage perc pc",
    "rpm": "rpm",
    "m": "m meter meters metre metres",
    "ft": "ft feet",
    "knot": "knots kts",
    "mg": "mg",
    "s": "s sec secs second seconds",
    "ms": "ms msec msecs millis milliseconds",
    "us": "us usec usecs micros microseconds",
    "ns": "ns nsec nsecs nanosec nanos nanoseconds",
}
_KINDS = {
    "": _NEUTRAL,
    "secondary": _SECONDARY,
    "command": _COMMAND,
    "other": _OTHER,
    "other foreign": _FOREIGN,
}
_WORDS = {
    word: tuple(meaning.split())
    for meaning, words in (_KINDS | _MEANINGS).items()
    for word in words.split()
}
_UNIT_WORDS = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_PER_SECOND = {"m": "m/s", "deg": "deg/s", "rad": "rad/s"}
_SPELLED_UNITS = {
    re.compile(rf"(?<![a-z]){pattern}(?![a-z\d])", re.I): f" {word} "
    for pattern, word in {
        r"m[_/ ]?(per_|p)?s(\^?2|[_/]s)": "mps2",
        r"km[_/ ](per_)?hr?": "kmh",
        r"m[_/](per_)?s(ec)?": "mps",
        r"deg[_/ ](per_)?s(ec)?": "dps",
        r"rad[_/ ](per_)?s(ec)?": "radps",
    }.items()
}
_WORD = re.compile(r"(?:mps2|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\dA-Za-z_]+|%)")
_DIMENSIONS = re.compile(r"(?<!\d)[23][dD](?![a-z])")
_MAX_NAME_LENGTH, _MAX_COMPOUND_LENGTH = 200, 32
_MIN_STEM_LENGTH, _ENDING_LENGTHS = 7, (1, 2)


class Words(NamedTuple):
    """What a name says."""

    meanings: frozenset[str]
    unit: str | None
    unknown: tuple[str, ...]
    """Its words that are not in the vocabulary."""
    numbered: bool
    words: tuple[str, ...]


def meanings_of(word: str) -> tuple[str, ...]:
    return _WORDS.get(word, ())


@lru_cache(maxsize=4096)
def read_name(name: str) -> Words:
    """`GPS LatAcc`, `latacc-gps` and `gps_lat_acc` all mean lat and acc."""
    words = tuple(_split(name[-_MAX_NAME_LENGTH:]))
    units = [_UNIT_WORDS.get(word, word) for word in words if word in _UNIT_WORDS or word == "%"]
    if units[-1:] == ["s"] and units[0] in _PER_SECOND:
        units = [_PER_SECOND[units[0]]]
    return Words(
        frozenset(meaning for word in words for meaning in meanings_of(word)),
        units[-1] if units else None,
        tuple(w for w in words if w.isalpha() and w not in _WORDS and w not in _UNIT_WORDS),
        any(word.isdigit() for word in words),
        words,
    )


def _split(name: str) -> list[str]:
    # Accents go, and the marks of Japanese kana stay.
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    text = unicodedata.normalize("NFC", text)
    for pattern, word in _SPELLED_UNITS.items():
        text = pattern.sub(word, text)
    words: list[str] = []
    for chunk in re.findall(r"[^\W_]+|%", _DIMENSIONS.sub(" ", text)):
        parts = [_compound(part.lower()) or _stem(part.lower()) for part in _WORD.findall(chunk)]
        split = [word for part in parts for word in part]
        known = all(word.isdigit() or word in _WORDS or word in _UNIT_WORDS for word in split)
        whole = _compound(chunk.lower())  # Capitals mislead in `LFspeed`.
        words += whole if whole and (not known or len(whole) < len(split)) else split
    if "gy" in words and {*"xyz"}.isdisjoint(words):  # `gy` is beside `gx`, and `GyZ` a gyro's.
        return [part for word in words for part in (word if word == "gy" else [word])]
    return words


def _stem(word: str) -> tuple[str]:
    """Languages and plurals differ in a long word's ending, as in `laterale`."""
    stems = (word[:-cut] for cut in _ENDING_LENGTHS if len(word) - cut >= _MIN_STEM_LENGTH)
    return (next((stem for stem in stems if stem in _WORDS), word),)


@lru_cache(maxsize=4096)
def _compound(word: str, first: bool = True) -> tuple[str, ...]:
    """The fewest known words that make up `word`, if any do. A lone letter is only at an end."""
    if word in _WORDS or word in _UNIT_WORDS:
        return (word,)
    if len(word) > _MAX_COMPOUND_LENGTH:
        return ()
    heads = (word[:n] for n in range(len(word) - 1, 0 if first else 1, -1) if word[:n] in _WORDS)
    splits = ((head, *rest) for head in heads if (rest := _compound(word[len(head) :], False)))
    return min(splits, key=len, default=())
