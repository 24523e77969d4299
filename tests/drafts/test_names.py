"""Columns are known by their words, however those are joined."""

import pytest

from simlog.logger.importers.drafts.names import VAGUE, matches, matches_by_unit, source_labels

NAMES = {
    "yaw_rate": "YawRate|GYRO_YAW|AngularRateZ|z-rotation-gyroscope|z_rate_of_rotation-gyro|wz|"
    "BR5_Giergeschw|AngRateDown|"
    "dpsi_radps|ESP_Gierrate|Gyro Yaw Velocity|field.angular_velocity.z|VehYaw_W_Actl|横摆角速度",
    "ay": "GPS LatAcc|latacc-calc|G Force Lat|ayCG|Acceleration Yv|acceleration_laterale|"
    "Querbeschleunigung|linear_acceleration.y|a_lat",
    "ax": "Longitud Accel|ACCEL_LONG|Längsbeschleunigung|ax_mps2|InlineAcc|G(x)|ALgt1|imu_linear_x",
    "speed": "total_v|Speed 2D|Скорость|"
    "Vehicle Speed Sensor [km/h]|WheelBasedVehicleSpeed|Geschw.|speed_kph|v|vCar|vitesse",
    "vx": "linear.x|long_vel|Ux_mps|twist.twist.linear.x|longitudinal_velocity",
    "steering_wheel_angle": "SW_pos_obd|LWI_Lenkradwinkel|SAS_Angle|delta_HW|SteeringWheelAngle",
    "road_wheel_angle": "deltawheel_rad|steering_tire_angle|deltaRoadwheels_rad|FrontWheelAngle",
    "throttle": "Absolute Throttle Position [%]|Throttle Position(Manifold)(%)|AccelPedalPos1|TPS|"
    "Accelerator Pedal Position D|Fahrpedalrohwert",
    "wheel_speed_rl": "WS_RL|WHL_SPD_RL|LRspeed|omega_RL|RLwhlspd|wheel_speed_rear_left",
    "sideslip": "beta_true|body_slip|Slip_COG|side_slip_angle|Schwimmwinkel",
    "x": "pose.x|x_pos|East_m|pose.pose.position.x",
    "latitude": "GPS Latitude|lat|gnss_lat_abs|locationLatitude(WGS84)|Latitude / Y Position",
}


@pytest.mark.parametrize("channel", NAMES)
def test_the_names_that_loggers_use_are_plain(channel):
    for name in NAMES[channel].split("|"):
        assert channel in [m.channel for m in matches(name) if m.doubt < VAGUE], name


@pytest.mark.parametrize(
    "name",
    [
        *("SpeedAccuracy", "Engine Speed", "Max Straight Speed", "target_speed", "Wind Speed"),
        *("Brake Temp FL", "Brake Pres Front", "gnss_stddev_lat", "Lap Time", "YawRateValid"),
        *("Gear Pos Volts", "mag_x", "Fx_FL", "cmd_vel.linear.x", "front_slip_angle", "Lat_Jerk"),
    ],
)
def test_a_column_about_a_quantity_is_not_that_quantity(name):
    assert matches(name) == ()


def test_a_streams_name_completes_a_column_or_disowns_it():
    assert [m.channel for m in matches("FL", "WHEEL_SPEEDS")] == ["wheel_speed_fl"]
    assert [m.channel for m in matches("data", "/car/yaw_rate")] == ["yaw_rate"]
    assert all(m.doubt >= VAGUE for m in matches("speed", "/radar/objects"))
    assert all(m.doubt < VAGUE for m in matches("SPEED", "ID_D1"))


def test_a_word_that_several_quantities_share_is_the_sources_label():
    labels = source_labels(["Vx_SM", "Ax_SM", "normal_x", "normal_y"])
    assert labels == {"sm"}
    assert matches("Vx_SM")[0].doubt >= VAGUE > matches("Vx_SM", "", labels)[0].doubt


def test_gy_is_the_y_of_g_unless_it_has_an_axis():
    assert {match.channel for match in matches("gy")} == {"ay", "pitch_rate"}
    assert [match.channel for match in matches("GyZ")] == ["yaw_rate"]


@pytest.mark.parametrize(
    ("name", "unit", "channels"),
    [
        ("Lateral", "g", ["ay"]),
        ("z-axis (deg/s)", "deg/s", ["yaw_rate"]),
        ("FL_RPM", None, ["wheel_speed_fl"]),
        ("X", "m", []),
        ("Damper FL", "mm/s", []),
    ],
)
def test_a_unit_gives_the_quantity_of_a_name_that_is_only_a_direction(name, unit, channels):
    assert [m.channel for m in matches_by_unit(name, unit) if m.doubt < VAGUE] == channels


def test_a_topic_of_commands_names_a_control_and_no_motion():
    assert "speed" in {match.channel for match in matches("data", "/vehicle/speed")}
    assert not matches("data", "/commands/vehicle/speed")
    assert [match.channel for match in matches("data", "/commands/throttle")] == ["throttle"]
