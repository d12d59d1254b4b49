"""The broker interface, on a real RabbitMQ."""

import asyncio
import logging
import os
import secrets
import signal
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from mastwatch.config import load_settings
from mastwatch.config.service import MIB
from mastwatch.events import Event
from mastwatch.ingest.observation import Observation
from mastwatch.server.cluster.broker import BrokerError
from mastwatch.server.cluster.metrics import ClusterMetrics
from mastwatch.server.cluster.receiver import ReceiverNode, partition_of
from mastwatch.server.context import Context
from mastwatch.server.pipeline.inbox import decode_batch
from tests.support.programs import eventually, free_port, missing
from tests.support.rabbitmq import USER

try:
    from rstream.client import Client

    from mastwatch.server.cluster.rabbitmq import RabbitMq
    from mastwatch.server.cluster.rabbitmq.reading import BUFFER_BYTES
except ImportError:
    missing("rstream is not installed")

pytestmark = pytest.mark.cluster


_lock = threading.Lock()


@contextmanager
def exclusively():
    held = _lock.acquire(blocking=False)
    try:
        yield held
    finally:
        if held:
            _lock.release()


class Peer:
    """Bids for every partition of a stream, and publishes to and reads the first."""

    def __init__(self, **config):
        self.context = Context.build(load_settings(cluster=config), store=None)
        self.metrics = ClusterMetrics(self.context.metrics)
        self.broker = RabbitMq(self.context.settings.cluster, self.metrics, exclusively)
        self.publisher = self.broker.publisher()
        self.withdrawn = set()
        self.subscriptions = [
            self.broker.subscribe(number, lambda: None, lambda number=number: number not in self.withdrawn)
            for number in range(self.context.settings.cluster.partitions)
        ]
        self.subscription = self.subscriptions[0]

    def share(self):
        return sum(subscription.assigned() for subscription in self.subscriptions)

    def publish(self, *bodies):
        for body in bodies:
            self.publisher.publish([(0, body)])

    def read_until(self, last):
        found = []
        eventually(lambda: found.extend(self.subscription.read(MIB)[0]) or (found and found[-1][1] == last))
        return found

    def bodies_until(self, last):
        return [body for _, body in self.read_until(last)]

    def count(self, name):
        return self.context.metrics.registry.get_sample_value(f"mastwatch_cluster_{name}_total")


@pytest.fixture
def stream():
    return f"mastwatch-{secrets.token_hex(4)}"


@pytest.fixture
def peer(broker, stream):
    with ExitStack() as stack:

        def start(connects=True, **config):
            made = Peer(**{"broker_url": broker.url, "stream": stream, "partitions": 1, **config})
            stack.callback(made.broker.close)
            made.broker.start()
            eventually(lambda: not connects or made.broker.connected())
            return made

        yield start


def delete_stream(broker, stream):
    async def delete():
        client = Client("127.0.0.1", broker.port, frame_max=MIB, heartbeat=60)
        await client.start()
        await client.authenticate("/", USER, broker.password)
        await client.delete_super_stream(stream)
        await client.close()

    asyncio.run(delete())


def numbered(count, prefix=b"", size=0):
    return [(b"%s%d" % (prefix, number)).ljust(size) for number in range(count)]


def test_the_next_in_line_goes_on_from_any_position(peer):
    first, second, sent = peer(), peer(), numbered(6)
    first.publisher.publish([(0, body) for body in sent])
    read = first.read_until(sent[-1])
    assert [body for _, body in read] == sent
    assert not second.subscription.assigned()

    first.withdrawn = {0}
    eventually(second.subscription.assigned)
    assert not first.subscription.assigned()
    for index, (position, _) in enumerate(read[:-1]):
        second.subscription.seek(position)
        assert second.read_until(sent[-1]) == read[index + 1 :]
    assert second.count("lost_batches") == second.count("stream_resets") == 0


def test_workers_that_start_together_get_even_shares_and_keep_them(peer):
    peers = [peer(connects=False, partitions=6) for _ in range(3)]

    def even():
        return all(each.broker.connected() and each.share() == 2 for each in peers)

    eventually(even, 60)
    # Coming back to one partition alone puts it last in that line, and first in the others.
    (first,) = [each for each in peers if each.subscription.assigned()]
    first.withdrawn = {0}
    eventually(lambda: not first.subscription.assigned())
    first.withdrawn = set()
    eventually(even, 60)


@pytest.mark.parametrize("new_count", [2, 9], ids=["shorter", "longer"])
def test_a_recreated_stream_is_read_from_its_start(peer, broker, stream, new_count):
    old = peer()
    old.publish(*numbered(5))
    checkpoint = old.read_until(b"4")[-1][0]
    read_at = int(time.time())
    old.broker.close()
    delete_stream(broker, stream)
    eventually(lambda: int(time.time()) > read_at)

    new, sent, read = peer(), numbered(new_count, b"new "), []
    new.publish(*sent)
    new.subscription.seek(checkpoint)

    def found_out():
        # As the receivers' ticks do: an offset past the end shows only when a message comes.
        new.publish(b"tick")
        read.extend(body for _, body in new.subscription.read(MIB)[0])
        return b"tick" in read

    eventually(found_out)
    assert read[: read.index(b"tick")] == sent
    assert new.count("stream_resets") == 1


def test_a_stream_that_is_deleted_in_use_comes_back(peer, broker, stream):
    node = peer()
    node.publish(b"before")
    node.read_until(b"before")
    read_at = int(time.time())
    eventually(lambda: int(time.time()) > read_at)
    delete_stream(broker, stream)

    def published():
        try:
            node.publish(b"after")
        except BrokerError:
            return False
        return True

    eventually(published)
    assert set(node.bodies_until(b"after")) == {b"after"}


def test_what_retention_deleted_unread_is_counted(peer):
    node, sent = peer(partition_megabytes=0.1), numbered(60, size=10_000)
    node.publish(sent[0])
    ((checkpoint, _),) = node.read_until(sent[0])
    node.publish(*sent[1:])

    def kept_after_a_gap():
        node.subscription.seek(checkpoint)
        kept = node.bodies_until(sent[-1])
        return len(kept) < len(sent) - 1 and kept

    eventually(kept_after_a_gap)
    before = node.count("lost_batches")
    kept = kept_after_a_gap()
    # Retention may still be at work, and delete a message in the middle of the read.
    assert kept == [body for body in sent if body in kept]
    assert node.count("lost_batches") - before == len(sent) - 1 - len(kept)


def test_a_slow_reader_that_retention_overtakes_goes_on_and_counts_what_it_lost(peer):
    node, sent = peer(partition_megabytes=0.2), numbered(300, size=50_000)
    node.publish(sent[0])
    node.read_until(sent[0])
    # The reader stays subscribed, but takes nothing until its buffer is full and the broker has moved on.
    node.publish(*sent[1:])
    kept = node.bodies_until(sent[-1])
    assert kept[0] == sent[1]
    assert node.count("lost_batches") == len(sent) - 1 - len(kept) > 0


def test_a_backlog_stays_in_the_broker_until_it_is_wanted(peer):
    node, sent = peer(), numbered(300, size=50_000)
    eventually(node.subscription.assigned)
    assert node.subscription.read(MIB) == ([], True)
    node.publish(*sent)
    buffered = [body for _, body in eventually(lambda: node.subscription.read(100 * MIB)[0])]
    assert sum(map(len, buffered)) < 2 * BUFFER_BYTES
    assert buffered + node.bodies_until(sent[-1]) == sent


def test_a_frozen_broker_confirms_nothing(peer, broker):
    node = peer()
    os.kill(broker.pid, signal.SIGSTOP)
    try:
        with pytest.raises(BrokerError):
            node.publish(b"unconfirmed")
        eventually(lambda: not node.broker.connected())
    finally:
        os.kill(broker.pid, signal.SIGCONT)
    eventually(node.broker.connected)
    node.publish(b"confirmed")
    node.read_until(b"confirmed")


def test_requests_and_spans_larger_than_a_frame_get_through(peer):
    node = peer()
    front = ReceiverNode(node.context, RabbitMq(node.context.settings.cluster, node.metrics, exclusively), node.metrics)
    text = "\u4e16\u754c " * 5_000
    many = [Observation(route="a", events=[Event(kind="message", id=str(n), text=text)]) for n in range(100)]
    huge = Observation(route="a", events=[Event(kind="tool", id=f"t{n}", result=text) for n in range(100)])
    front.start()
    try:
        eventually(front.ready)
        front.append([*many, huge])
    finally:
        front.stop(0)
    node.publish(b"end")
    *whole, cut = [span for body in node.bodies_until(b"end")[:-1] for span in decode_batch(body).observations]
    assert whole == many
    assert [event.id for event in cut.events] == [f"t{n}" for n in range(100)]
    assert all(1_000 < len(event.result) < len(text) for event in cut.events)
    assert node.count("cut_spans") == 1


def test_routing_never_changes():
    assert [partition_of(route, 256) for route in ("", "a", "0af7651916cd43dd8448eb211c80319c")] == [194, 31, 99]


def test_tls_with_a_trusted_certificate(peer, broker, certificate):
    url = f"rabbitmq-stream+tls://{USER}:{broker.password}@127.0.0.1:{broker.tls_port}"
    node = peer(broker_url=url, broker_ca=certificate[0])
    node.publish(b"private")
    assert node.bodies_until(b"private") == [b"private"]


def test_a_node_that_is_down_is_passed_over(peer, broker):
    password = "".join(f"%{byte:02x}" for byte in broker.password.encode())
    node = peer(broker_url=f"rabbitmq-stream://{USER}:{password}@127.0.0.1:{free_port()},127.0.0.1:{broker.port}/%2F")
    node.publish(b"found")
    assert node.bodies_until(b"found") == [b"found"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"broker_url": "rabbitmq-stream://{user}:{password}-wrong@127.0.0.1:{port}"}, "user name or password"),
        ({"broker_url": "rabbitmq-stream://{user}:{password}@127.0.0.1:{port}/other"}, "virtual host"),
        ({"broker_url": "rabbitmq-stream+tls://{user}:{password}@127.0.0.1:{tls_port}"}, "certificate verify failed"),
        ({"stream": "not-ours"}, "lacks a permission"),
        ({"partitions": "2"}, "has 1 partitions, but cluster.partitions is 2"),
    ],
)
def test_a_wrong_setting_is_named_once_and_the_password_never(peer, broker, caplog, config, cause):
    peer()
    values = {"user": USER, "password": broker.password, "port": broker.port, "tls_port": broker.tls_port}
    caplog.set_level(logging.DEBUG)
    node = peer(connects=False, **{key: value.format(**values) for key, value in config.items()})
    eventually(lambda: cause in caplog.text)
    with pytest.raises(BrokerError):
        node.publish(b"refused")
    assert caplog.text.count(cause) == 1
    assert broker.password not in caplog.text
