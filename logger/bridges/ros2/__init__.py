"""Live ROS 2: recording topics, and replaying a run."""
