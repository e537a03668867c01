"""Joins a Unitree robot's DDS domain, and speaks its request-and-response services."""

import json
import socket
import time
from collections.abc import Callable
from typing import Any
from xml.sax.saxutils import quoteattr

from cyclonedds.core import DDSException, Policy, Qos
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

from robo_rl.drivers.unitree_wire import idl_type
from robo_rl.errors import InputError, unknown

LOOPBACK = "lo"
CHECK_MODE = 1001
RELEASE_MODE = 1003
STAND_DOWN = 1005
ANSWER_TIMEOUT = 3.0  # s


class Network:
    """Robots are on domain 0. Simulators keep to domain 1 on loopback, where nothing can reach a robot."""

    def __init__(self, interface: str, domain: int | None) -> None:
        if interface not in (present := [name for _, name in socket.if_nameindex()]):
            raise unknown("network interface", interface, present)
        self.domain_id = int(interface == LOOPBACK) if domain is None else domain
        general = f"<Interfaces><NetworkInterface name={quoteattr(interface)}/></Interfaces>"
        discovery = ""
        if interface == LOOPBACK:
            general += "<AllowMulticast>false</AllowMulticast>"
            discovery = '<ParticipantIndex>auto</ParticipantIndex><Peers><Peer address="127.0.0.1"/></Peers>'
        config = f"<Domain><General>{general}</General><Discovery>{discovery}</Discovery></Domain>"
        try:
            self._domain = Domain(self.domain_id, f"<CycloneDDS>{config}</CycloneDDS>")
            self.participant = DomainParticipant(self.domain_id)
        except DDSException:
            raise InputError(f"DDS does not start on '{interface}'. Bring it up, with an IPv4 address") from None


def api(message: str, *values: Any) -> Any:
    return idl_type("unitree_api", message)(*values)


class Service:
    """One end of a service. A client sends requests and takes responses; a server does the reverse."""

    def __init__(self, network: Network, name: str, serves: bool = False) -> None:
        self.name = name
        participant = network.participant
        topics = [
            Topic(participant, f"rt/api/{name}/{kind.lower()}", idl_type("unitree_api", kind))
            for kind in ("Request", "Response")
        ]
        self.writer = DataWriter(participant, topics[serves])
        self.reader = DataReader(participant, topics[not serves], Qos(Policy.History.KeepLast(16)))

    def take(self) -> list[Any]:
        return [sample for sample in self.reader.take(16) if sample.sample_info.valid_data]

    def call(self, api_id: int, wait: Callable[[float], None]) -> dict[str, Any]:
        """Asks again until it is answered: these requests do no harm twice, and discovery can lose the first."""
        identity = api("RequestIdentity", time.monotonic_ns(), api_id)
        header = api("RequestHeader", identity, api("RequestLease", 0), api("RequestPolicy", 0, False))
        for attempt in range(int(ANSWER_TIMEOUT / 0.02)):
            if attempt % 25 == 0:
                self.writer.write(api("Request", header, "{}", []))
            wait(0.02)
            for response in self.take():
                if response.header.identity == identity:
                    return self._content(api_id, response)
        raise InputError(
            f"cannot arm: the robot's service '{self.name}' does not answer. "
            "If you have switched the built-in controller off yourself, pass --release false"
        )

    def _content(self, api_id: int, response: Any) -> dict[str, Any]:
        try:
            content = json.loads(response.data or "{}")
        except ValueError:
            content = None
        if (code := response.header.status.code) or not isinstance(content, dict):
            raise InputError(
                f"cannot arm: '{self.name}' answered request {api_id} with code {code}. "
                "Lay the robot down or hang it up, with its remote, and try again"
            )
        return content
