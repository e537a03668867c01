"""These tests need ROS and a network of their own, which `make test-dds` gives them."""

import os
import socket
from pathlib import Path

import pytest

from ros_peer import peer_in


def pytest_sessionstart():
    if any(
        not name.startswith(("lo", "sit", "tunl", "gre", "erspan", "ip6", "ip_vti"))
        for _, name in socket.if_nameindex()
    ):
        pytest.exit("DDS could reach a real network, and a robot on it. Run 'make test-dds'", 1)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path))


@pytest.fixture
def domain(counter=iter(range(2, 100))):  # noqa: B008
    """So that what lingers of one test is not heard by the next."""
    return next(counter)


@pytest.fixture
def lockstep(tmp_path, monkeypatch):
    """For a test of how a robot moves. The simulator and the controller that it starts wait for each other."""
    (shared := tmp_path / "lockstep").write_bytes(bytes(16))
    monkeypatch.setenv("LOCKSTEP", str(shared))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("lockstep")), prepend=os.pathsep)
    yield
    assert all(memoryview(shared.read_bytes()).cast("d")), "lockstep/sitecustomize.py did not reach both of them"


@pytest.fixture
def peer(domain, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", str(domain))
    with peer_in(domain) as peer:
        yield peer
