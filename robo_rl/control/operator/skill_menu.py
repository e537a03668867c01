"""Which key or button asks for which skill."""

from collections.abc import Sequence

from robo_rl.control.operator.input_devices import InputDevice, OperatorInput
from robo_rl.control.skills.acts import Act


class SkillMenu:
    """In the order in which the policies were given. The rise has a key of its own, which is always the same."""

    def __init__(self, acts: Sequence[Act]) -> None:
        self.names = [act.name for act in acts if not act.rises and len(acts) > 1]
        self.rise = next((act.name for act in acts if act.rises), None)

    def chosen(self, polled: OperatorInput) -> str | None:
        if "rise" in polled.steps:
            return self.rise
        return self.names[polled.pick] if polled.pick is not None and polled.pick < len(self.names) else None

    def help(self, device: InputDevice) -> str:
        pairs = [*zip(device.picks, self.names, strict=False), *([(device.rise, self.rise)] if self.rise else [])]
        return f"\nSkills: {', '.join(f'{key} is {name}' for key, name in pairs)}." if pairs else ""

    def how_to_rise(self, devices: Sequence[InputDevice]) -> str:
        keys = " or ".join(device.rise for device in devices if device.is_open)
        return f"The robot is damped. Stand clear of it, then press {keys} to get it up"
