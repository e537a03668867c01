"""Sockets between the processes. Each packet is a frame's bytes or a JSON object; a closed end reads as nothing."""

import json
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

MAX_PACKET = 1 << 17
QUIETLY = socket.MSG_DONTWAIT | getattr(socket, "MSG_NOSIGNAL", 0)
Message = dict[str, Any]


def pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
    return ends


def offer(link: socket.socket, packet: Any) -> bool:
    """Never waits and never raises: a reader that hangs or has died must not hold up the writer."""
    try:
        link.send(packet, QUIETLY)
    except OSError:
        return False
    return True


def tell(link: socket.socket, message: Mapping[str, Any]) -> bool:
    return offer(link, json.dumps(message).encode())


def hear(link: socket.socket) -> Message | None:
    """The next message, or None once the other end has closed."""
    try:
        packet = link.recv(MAX_PACKET)
    except ConnectionResetError:  # it closed with ours unread. What it sent before is still there
        packet = link.recv(MAX_PACKET)
    return json.loads(packet) if packet else None


def spawn(module: str, setup: Mapping[str, Any], **links: socket.socket) -> "subprocess.Popen[bytes]":
    """Starts `module` in a session of its own, out of reach of the terminal's Ctrl-C and Ctrl-Z."""
    numbers = {name: link.fileno() for name, link in links.items()}
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=sys.__stderr__,  # what a driver prints must not land in the JSON of --json
        pass_fds=[*numbers.values()],
        start_new_session=True,
    )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin as pipe:
        pipe.write(json.dumps({**setup, "links": numbers}).encode())
    return process


def spawned() -> tuple[Message, dict[str, socket.socket]]:
    """In the new process: the `setup` and `links` of `spawn`."""
    setup = json.load(sys.stdin)
    links = {name: socket.socket(fileno=number) for name, number in setup["links"].items()}
    for link in links.values():
        link.set_inheritable(False)
    return setup, links
