"""What stands between a policy and the motors: the watchdog's process, and the supervisor in it."""
