"""Recording Gymnasium environments, and how their actions and observations meet the channels."""
