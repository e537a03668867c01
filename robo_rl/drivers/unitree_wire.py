"""Unitree's low-level messages. One table gives each its DDS type, its C struct, its CDR bytes and its CRC."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from cyclonedds.core import Policy, Qos
from cyclonedds.domain import DomainParticipant
from cyclonedds.idl import make_idl_struct, types
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

_GO_HEADER = "head:u1[2] level_flag:u1 frame_reserve:u1 sn:u4[2] version:u4[2] bandwidth:u2"
_MOTOR_CMD = "mode:u1 q:f4 dq:f4 tau:f4 kp:f4 kd:f4"
_MOTOR_STATE = "mode:u1 q:f4 dq:f4 ddq:f4 tau_est:f4"
_IMU = "quaternion:f4[4] gyroscope:f4[3] accelerometer:f4[3] rpy:f4[3]"
# Family to message to its fields, each as name:type[count]. A type is numpy's, or another message.
FIELDS = {
    "unitree_go": {
        "MotorCmd": f"{_MOTOR_CMD} reserve:u4[3]",
        "BmsCmd": "off:u1 reserve:u1[3]",
        "LowCmd": f"{_GO_HEADER} motor_cmd:MotorCmd[20] bms_cmd:BmsCmd wireless_remote:u1[40] led:u1[12] fan:u1[2] "
        "gpio:u1 reserve:u4 crc:u4",
        "IMUState": f"{_IMU} temperature:u1",
        "MotorState": f"{_MOTOR_STATE} q_raw:f4 dq_raw:f4 ddq_raw:f4 temperature:u1 lost:u4 reserve:u4[2]",
        "BmsState": "version_high:u1 version_low:u1 status:u1 soc:u1 current:i4 cycle:u2 bq_ntc:u1[2] mcu_ntc:u1[2] "
        "cell_vol:u2[15]",
        "LowState": f"{_GO_HEADER} imu_state:IMUState motor_state:MotorState[20] bms_state:BmsState foot_force:i2[4] "
        "foot_force_est:i2[4] tick:u4 wireless_remote:u1[40] bit_flag:u1 adc_reel:f4 temperature_ntc1:u1 "
        "temperature_ntc2:u1 power_v:f4 power_a:f4 fan_frequency:u2[4] reserve:u4 crc:u4",
    },
    "unitree_hg": {
        "MotorCmd": f"{_MOTOR_CMD} reserve:u4",
        "LowCmd": "mode_pr:u1 mode_machine:u1 motor_cmd:MotorCmd[35] reserve:u4[4] crc:u4",
        "IMUState": f"{_IMU} temperature:i2",
        "MotorState": f"{_MOTOR_STATE} temperature:i2[2] vol:f4 sensor:u4[2] motorstate:u4 reserve:u4[4]",
        "LowState": "version:u4[2] mode_pr:u1 mode_machine:u1 tick:u4 imu_state:IMUState motor_state:MotorState[35] "
        "wireless_remote:u1[40] reserve:u4[4] crc:u4",
        "BmsState": "version_high:u1 version_low:u1 fn:u1 cell_vol:u2[40] bmsvoltage:u4[3] current:i4 soc:u1 soh:u1 "
        "temperature:i2[12] cycle:u2 manufacturer_date:u2 bmsstate:u4[5] reserve:u4[3]",
    },
    "unitree_api": {
        "RequestIdentity": "id:i8 api_id:i8",
        "RequestLease": "id:i8",
        "RequestPolicy": "priority:i4 noreply:bool",
        "RequestHeader": "identity:RequestIdentity lease:RequestLease policy:RequestPolicy",
        "Request": "header:RequestHeader parameter:text binary:bytes",
        "ResponseStatus": "code:i4",
        "ResponseHeader": "identity:RequestIdentity status:ResponseStatus",
        "Response": "header:ResponseHeader data:text binary:bytes",
    },
}
# One byte is IDL's octet. Cyclone DDS 0.10.2, which the robots run, crashes on a type description that holds a uint8.
OCTET: Any = getattr(types, "byte", types.uint8)  # its 0.10 bindings have no `byte`, and make their uint8 an octet
IDL_TYPES: dict[str, Any] = {"u1": OCTET, "u2": types.uint16, "u4": types.uint32, "f4": types.float32}
IDL_TYPES |= {"i2": types.int16, "i4": types.int32, "i8": types.int64, "bool": bool, "text": str}
IDL_TYPES["bytes"] = types.sequence[OCTET]
CDR_HEADER = bytes([0, 1, 0, 0])  # plain CDR, little-endian
GO_HEAD = (0xFE, 0xEF)
LOW_LEVEL = 0xFF
NO_POSITION, NO_SPEED = 2.146e9, 16000.0  # in the Go2's unused slots
BUTTONS = ("R1", "L1", "Start", "Select", "R2", "L2", "F1", "F2", "A", "B", "X", "Y", "Up", "Right", "Down", "Left")
REMOTE = np.dtype([("head", "u1", 2), ("keys", "<u2"), *((axis, "<f4") for axis in ("lx", "rx", "ry", "L2", "ly"))])
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def crc(struct: Any) -> int:
    """CRC-32/MPEG-2 over 32-bit words, top bit first. That is zlib's CRC with every bit order reversed."""
    mirrored = zlib.crc32(np.frombuffer(struct, "<u4").byteswap().tobytes().translate(_BITS_REVERSED)) ^ 0xFFFFFFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_BITS_REVERSED), "big")


def _fields(family: str, message: str) -> Iterator[tuple[str, str, int]]:
    for word in FIELDS[family][message].split():
        name, _, kind = word.partition(":")
        kind, _, count = kind.rstrip("]").partition("[")
        yield name, kind, int(count or 0)


@cache
def idl_type(family: str, message: str) -> Any:
    members = {}
    for name, kind, count in _fields(family, message):
        member = IDL_TYPES.get(kind) or idl_type(family, kind)
        members[name] = types.array[member, count] if count else member
    return make_idl_struct(f"{message}_", f"{family}.msg.dds_.{message}_", members)


def struct_type(family: str, message: str) -> np.dtype[Any]:
    members = [
        (name, struct_type(family, kind) if kind in FIELDS[family] else f"<{kind}", (count,) if count else ())
        for name, kind, count in _fields(family, message)
    ]
    return np.dtype(members, align=True)


def _scalars(kind: np.dtype[Any], offset: int = 0) -> Iterator[tuple[int, int]]:
    """The offset and size of each, in order."""
    if kind.subdtype:
        for index in range(kind.shape[0]):
            yield from _scalars(kind.base, offset + index * kind.base.itemsize)
    elif kind.fields:
        for member, start, *_ in kind.fields.values():
            yield from _scalars(member, offset + start)
    else:
        yield offset, kind.itemsize


class Message:
    """A message of a fixed size, kept as the padded C struct that a CRC covers. `fields` is a view of that.

    CDR aligns each scalar, and C each struct too, so the two differ. Moving bytes between them through an index is
    many times faster than Cyclone's serializer, which is written in Python.
    """

    def __init__(self, family: str, message: str) -> None:
        kind = struct_type(family, message)
        self._bytes, self._spare = np.zeros((2, kind.itemsize + 1), np.uint8)  # each ends in a zero, for padding
        self._struct = self._bytes[:-1]
        self.fields: Any = self._struct.view(kind).reshape(())
        sources: list[int] = []  # of each CDR byte
        for offset, size in _scalars(kind):
            sources += [kind.itemsize] * (-len(sources) % size) + [*range(offset, offset + size)]
        self._sources = np.array(sources)

    def encode(self) -> bytes:
        if "crc" in self.fields.dtype.names:
            self.fields["crc"] = crc(self._struct[:-4])
        return CDR_HEADER + self._bytes.take(self._sources).tobytes()

    def decode(self, cdr: bytes, check_crc: bool = True) -> bool:
        """Returns whether it was sound. If not, `fields` stay as they were."""
        if cdr[:2] != CDR_HEADER[:2] or len(cdr) != len(CDR_HEADER) + len(self._sources):
            return False
        self._spare[self._sources] = np.frombuffer(cdr, np.uint8, offset=len(CDR_HEADER))
        self._spare[-1] = 0
        if check_crc and crc(self._spare[:-5]) != int.from_bytes(cdr[-4:], "little"):
            return False
        self._bytes[:] = self._spare
        return True


@dataclass
class _Serialized:
    """Stands in for a sample, so that Cyclone passes its bytes through."""

    cdr: bytes

    def serialize(self, **_: Any) -> bytes:
        return self.cdr

    @classmethod
    def deserialize(cls, cdr: bytes) -> "_Serialized":
        return cls(cdr)

    deserialize_key = deserialize


_PLAIN_CDR = Policy.DataRepresentation(use_cdrv0_representation=True)


class Channel:
    """One topic, as CDR bytes. A reliable writer and a best-effort reader match whatever the other side uses."""

    def __init__(self, participant: DomainParticipant, name: str, family: str, message: str) -> None:
        self.participant = participant
        self.topic = Topic(participant, name, idl_type(family, message))
        self.topic.data_type = _Serialized
        self.reader: Any = None
        self.writer: Any = None

    def listen(self, depth: int = 1) -> "Channel":
        qos = Qos(Policy.Reliability.BestEffort, Policy.History.KeepLast(depth))
        self.reader = DataReader(self.participant, self.topic, qos)
        return self

    def announce(self) -> "Channel":
        qos = Qos(Policy.Reliability.Reliable(0), Policy.History.KeepLast(1), _PLAIN_CDR)
        self.writer = DataWriter(self.participant, self.topic, qos)
        return self

    def take(self, most: int = 1) -> list[bytes]:
        return [sample.cdr for sample in self.reader.take(most) if isinstance(sample, _Serialized)]

    def send(self, cdr: bytes) -> None:
        self.writer.write(_Serialized(cdr))
