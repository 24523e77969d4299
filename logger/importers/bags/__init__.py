"""Reading ROS 2 bags: MCAP and SQLite, whole or damaged."""
