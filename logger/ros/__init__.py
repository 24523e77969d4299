"""What bags and live recording share: ROS 2 types, CDR and built-in mappings."""
