"""A node that plays the rest of a ROS system in a test."""

import threading
from contextlib import contextmanager

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions

from processes import eventually


class Peer:
    def __init__(self, context):
        self.context, self.executor, self.clients = context, SingleThreadedExecutor(context=context), {}
        self.node = self.add_node("test_peer")

    def add_node(self, name):
        node = rclpy.create_node(name, context=self.context)
        self.executor.add_node(node)
        return node

    def collect(self, kind, topic, qos=qos_profile_sensor_data):
        messages = []
        self.node.create_subscription(kind, topic, messages.append, qos)
        return messages

    def repeat(self, topic, message, qos=qos_profile_sensor_data):
        """Publishes `message`, as it then is, at 50 Hz. Returns the timer."""
        publisher = self.node.create_publisher(type(message), topic, qos)
        return self.node.create_timer(0.02, lambda: publisher.publish(message))

    def call(self, kind, name, **fields):
        if name not in self.clients:
            self.clients[name] = self.node.create_client(kind, name)
        assert self.clients[name].wait_for_service(30), name
        answer = self.clients[name].call_async(kind.Request(**fields))
        eventually(answer.done, 30)
        return answer.result()


@contextmanager
def peer_in(domain):
    context, done = rclpy.Context(), threading.Event()
    rclpy.init(context=context, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
    peer = Peer(context)

    def spin():
        while not done.is_set():
            peer.executor.spin_once(0.02)

    (thread := threading.Thread(target=spin)).start()
    try:
        yield peer
    finally:
        done.set()
        thread.join()
        context.shutdown()
