# Field layouts of vehicle types that bags often hold and a plain ROS 2 lacks.
================================================================================
MSG: ackermann_msgs/AckermannDrive
float32 steering_angle
float32 steering_angle_velocity
float32 speed
float32 acceleration
float32 jerk
================================================================================
MSG: ackermann_msgs/AckermannDriveStamped
std_msgs/Header header
AckermannDrive drive
================================================================================
MSG: autoware_vehicle_msgs/VelocityReport
std_msgs/Header header
float32 longitudinal_velocity
float32 lateral_velocity
float32 heading_rate
================================================================================
MSG: autoware_vehicle_msgs/SteeringReport
builtin_interfaces/Time stamp
float32 steering_tire_angle
================================================================================
MSG: autoware_vehicle_msgs/GearReport
builtin_interfaces/Time stamp
uint8 report
================================================================================
MSG: autoware_vehicle_msgs/TurnIndicatorsReport
builtin_interfaces/Time stamp
uint8 report
================================================================================
MSG: autoware_vehicle_msgs/HazardLightsReport
builtin_interfaces/Time stamp
uint8 report
================================================================================
MSG: autoware_vehicle_msgs/ControlModeReport
builtin_interfaces/Time stamp
uint8 mode
================================================================================
MSG: autoware_vehicle_msgs/GearCommand
builtin_interfaces/Time stamp
uint8 command
================================================================================
MSG: autoware_vehicle_msgs/TurnIndicatorsCommand
builtin_interfaces/Time stamp
uint8 command
================================================================================
MSG: autoware_vehicle_msgs/HazardLightsCommand
builtin_interfaces/Time stamp
uint8 command
================================================================================
MSG: autoware_auto_vehicle_msgs/VelocityReport
std_msgs/Header header
float32 longitudinal_velocity
float32 lateral_velocity
float32 heading_rate
================================================================================
MSG: autoware_auto_vehicle_msgs/SteeringReport
builtin_interfaces/Time stamp
float32 steering_tire_angle
================================================================================
MSG: autoware_auto_vehicle_msgs/GearReport
builtin_interfaces/Time stamp
uint8 report
================================================================================
MSG: autoware_auto_vehicle_msgs/TurnIndicatorsReport
builtin_interfaces/Time stamp
uint8 report
================================================================================
MSG: autoware_auto_vehicle_msgs/HazardLightsReport
builtin_interfaces/Time stamp
uint8 report
================================================================================
MSG: autoware_auto_vehicle_msgs/ControlModeReport
builtin_interfaces/Time stamp
uint8 mode
================================================================================
MSG: autoware_auto_vehicle_msgs/GearCommand
builtin_interfaces/Time stamp
uint8 command
================================================================================
MSG: autoware_auto_vehicle_msgs/TurnIndicatorsCommand
builtin_interfaces/Time stamp
uint8 command
================================================================================
MSG: autoware_auto_vehicle_msgs/HazardLightsCommand
builtin_interfaces/Time stamp
uint8 command
