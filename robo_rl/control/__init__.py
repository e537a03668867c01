"""Runs a policy file on a robot. Like `policy` and `drivers`, it needs neither torch nor a simulator.

Three processes share the work, so that the failure of one leaves the others running. The caller's (`deployment`) runs
the policy. The `watchdog` owns the driver and the `supervisor`, and alone writes to the motors. The `recorder` logs.
"""
