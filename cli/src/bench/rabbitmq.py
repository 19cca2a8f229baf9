#!/usr/bin/env python3
"""RabbitMQ as a baseline for `keylane bench`, at its best. Needs rabbitmq-server and epmd in PATH.

It starts a broker of its own on loopback. Keys are spread over a few durable queues, one consumer
takes a deep prefetch from each, and the client keeps each key's order. Messages are persistent and
confirmed, and are acked many at a time. The script speaks just enough AMQP 0-9-1 for that, since a
Python client library would take more CPU than the broker.
"""

import argparse
import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

HOST = "127.0.0.1"
BODY_BYTES = 256
CONFIRMS_IN_FLIGHT = 1000
ACTIONS_AT_ONCE = 256
PATIENCE = 300

FRAME_START = struct.Struct(">BHI")
METHOD, HEADER, BODY = 1, 2, 3
# Each method's class and number.
START_OK, TUNE_OK, OPEN, CLOSE = (10, 11), (10, 31), (10, 40), (10, 50)
CHANNEL_OPEN, CHANNEL_CLOSE, DECLARE, DELETE, CONFIRM = (20, 10), (20, 40), (50, 10), (50, 40), (85, 10)
QOS, CONSUME, PUBLISH, DELIVER, ACK, NACK = (60, 10), (60, 20), (60, 40), (60, 60), (60, 80), (60, 120)


@dataclass(frozen=True)
class Case:
    events: int
    keys: int = 1000
    queue_type: str = "classic"
    action_seconds: float = 0


# Each has the name of the case of `keylane bench` that it stands beside.
CASES = {
    "nats": Case(100_000),
    "http-fsync": Case(40_000, queue_type="quorum"),
    "slow": Case(50_000, action_seconds=0.01),
    "run-ahead": Case(60_000, keys=1),
}


def short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def long(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return FRAME_START.pack(kind, channel, len(payload)) + payload + b"\xce"


def method(channel: int, name: tuple[int, int], arguments: bytes) -> bytes:
    return frame(METHOD, channel, struct.pack(">HH", *name) + arguments)


class Connection(asyncio.Protocol):
    """Gives confirms and deliveries to its callbacks, and other methods to `call`."""

    transport: asyncio.Transport

    def __init__(self, finished: "asyncio.Future[None]") -> None:
        self.finished = finished
        self.unread = b""
        self.replies: asyncio.Queue[None] = asyncio.Queue()
        self.on_confirm: Callable[[int, bool], None] = lambda tag, multiple: None
        self.on_delivery: Callable[[int, int, int], None] = lambda channel, tag, event: None
        self.after_read: Callable[[], None] = lambda: None
        self.tags: dict[int, int] = {}

    def data_received(self, data: bytes) -> None:
        data, at = self.unread + data, 0
        while len(data) - at >= FRAME_START.size:
            kind, channel, size = FRAME_START.unpack_from(data, at)
            start = at + FRAME_START.size
            if start + size >= len(data):
                break
            if kind == BODY:
                self.on_delivery(channel, self.tags[channel], int.from_bytes(data[start:start + 8], "big"))
            elif kind == METHOD:
                self.handle_method(channel, data[start:start + size])
            at = start + size + 1
        self.unread = data[at:]
        self.after_read()

    def handle_method(self, channel: int, payload: bytes) -> None:
        name = struct.unpack_from(">HH", payload)
        if name == DELIVER:
            self.tags[channel] = struct.unpack_from(">Q", payload, 5 + payload[4])[0]
        elif name == ACK:
            self.on_confirm(*struct.unpack_from(">Q?", payload, 4))
        elif name in (NACK, CLOSE, CHANNEL_CLOSE):
            self.fail(f"the broker refused something: {payload[4:]!r}")
        else:
            self.replies.put_nowait(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail("the broker closed the connection")

    def fail(self, why: str) -> None:
        if not self.finished.done():
            self.finished.set_exception(RuntimeError(why))

    async def call(self, request: bytes) -> None:
        self.transport.write(request)
        await asyncio.wait_for(self.replies.get(), PATIENCE)


async def connect(port: int, channels: int, finished: "asyncio.Future[None]") -> Connection:
    transport, link = await asyncio.get_running_loop().create_connection(
        lambda: Connection(finished), HOST, port)
    link.transport = transport
    await link.call(b"AMQP\0\0\x09\x01")
    # The broker's own default user, which works only over loopback.
    login = long(b"") + short("PLAIN") + long(b"\0guest\0guest") + short("en_US")
    await link.call(method(0, START_OK, login))
    transport.write(method(0, TUNE_OK, struct.pack(">HIH", 2047, 131072, 0)))
    await link.call(method(0, OPEN, short("/") + b"\0\0"))
    for channel in range(1, channels + 1):
        await link.call(method(channel, CHANNEL_OPEN, b"\0"))
    return link


class Publisher:
    """Event `n` has the key `n % keys`, and its number in the first bytes of its body."""

    def __init__(self, link: Connection, case: Case, queues: list[str]) -> None:
        self.link, self.case = link, case
        self.sent = 0
        self.unconfirmed: set[int] = set()
        persistent = frame(HEADER, 1, struct.pack(">HHQHB", 60, 0, BODY_BYTES, 0x1000, 2))
        before_body = persistent + FRAME_START.pack(BODY, 1, BODY_BYTES)
        self.starts = [method(1, PUBLISH, b"\0\0\0" + short(name) + b"\0") + before_body for name in queues]
        link.on_confirm, link.after_read = self.confirmed, self.send

    def confirmed(self, tag: int, multiple: bool) -> None:
        if multiple:
            self.unconfirmed = {other for other in self.unconfirmed if other > tag}
        self.unconfirmed.discard(tag)

    def send(self) -> None:
        if len(self.unconfirmed) > CONFIRMS_IN_FLIGHT // 2:
            return
        end = min(self.case.events, self.sent + CONFIRMS_IN_FLIGHT - len(self.unconfirmed))
        starts, keys, rest = self.starts, self.case.keys, b" " * (BODY_BYTES - 8) + b"\xce"
        self.link.transport.write(b"".join(
            starts[n % keys % len(starts)] + n.to_bytes(8, "big") + rest for n in range(self.sent, end)))
        self.unconfirmed.update(range(self.sent + 1, end + 1))
        self.sent = end


class Consumer:
    """Runs each key's events one at a time, and acks all that has ended without a gap."""

    def __init__(self, link: Connection, case: Case) -> None:
        self.link, self.case = link, case
        self.left = case.events
        self.expected = list(range(case.keys))
        self.lanes: list[deque[tuple[int, int]]] = [deque() for _ in range(case.keys)]
        self.ready: deque[int] = deque()
        self.running = 0
        self.ended: dict[int, set[int]] = {}
        self.acked: dict[int, int] = {}
        link.on_delivery, link.after_read = self.delivered, self.go_on

    def delivered(self, channel: int, tag: int, event: int) -> None:
        key = event % self.case.keys
        if event != self.expected[key]:
            self.link.fail(f"event {event} came twice or out of order")
        self.expected[key] += self.case.keys
        if not self.case.action_seconds:
            self.ended.setdefault(channel, set()).add(tag)
            return
        if not self.lanes[key]:
            self.ready.append(key)
        self.lanes[key].append((channel, tag))

    def actions_ended(self, keys: list[int]) -> None:
        self.running -= len(keys)
        for key in keys:
            channel, tag = self.lanes[key].popleft()
            self.ended.setdefault(channel, set()).add(tag)
            if self.lanes[key]:
                self.ready.append(key)
        self.go_on()

    def go_on(self) -> None:
        keys = [self.ready.popleft() for _ in range(min(len(self.ready), ACTIONS_AT_ONCE - self.running))]
        if keys:
            self.running += len(keys)
            asyncio.get_running_loop().call_later(self.case.action_seconds, self.actions_ended, keys)
        for channel, tags in self.ended.items():
            before = last = self.acked.get(channel, 0)
            while last + 1 in tags:
                last += 1
                tags.remove(last)
            if last > before:
                self.link.transport.write(method(channel, ACK, struct.pack(">Q?", last, True)))
                self.acked[channel] = last
                self.left -= last - before
        if self.left == 0 and not self.link.finished.done():
            self.link.finished.set_result(None)


async def measure(port: int, case: Case, queue_count: int, prefetch: int) -> float:
    """Events a second, from the first publish to the last ack."""
    finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    queues = [f"bench{number}" for number in range(min(queue_count, case.keys))]
    sending, taking = await connect(port, 1, finished), await connect(port, len(queues), finished)
    durable = b"\x02" + long(short("x-queue-type") + b"S" + long(case.queue_type.encode()))
    for channel, queue in enumerate(queues, 1):
        await taking.call(method(channel, DECLARE, b"\0\0" + short(queue) + durable))
        await taking.call(method(channel, QOS, struct.pack(">IH?", 0, prefetch, False)))
        await taking.call(method(channel, CONSUME, b"\0\0" + short(queue) + b"\0\0" + long(b"")))
    await sending.call(method(1, CONFIRM, b"\0"))

    Consumer(taking, case)
    began = time.perf_counter()
    Publisher(sending, case, queues).send()
    await asyncio.wait_for(finished, PATIENCE)
    took = time.perf_counter() - began

    taking.transport.close()
    for queue in queues:
        await sending.call(method(1, DELETE, b"\0\0" + short(queue) + b"\0"))
    sending.transport.close()
    return case.events / took


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        ports = [listener.getsockname()[1] for listener in listeners]
    return ports


@contextlib.contextmanager
def server(command: list[str], port: int, env: dict[str, str], log: Path) -> Iterator[None]:
    """Runs a program, from when it listens on the port. Then it ends that and its children."""
    with log.open("a") as output:
        process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + PATIENCE
        while True:
            with contextlib.suppress(OSError), socket.create_connection((HOST, port)):
                break
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{command[0]} did not start; it said:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def broker() -> Iterator[int]:
    """Gives the port of a broker that shares nothing with any other on this machine."""
    port, epmd_port, cluster_port = free_ports(3)
    with tempfile.TemporaryDirectory(prefix="rabbitmq-bench", ignore_cleanup_errors=True) as folder:
        config, log = Path(folder, "rabbitmq.conf"), Path(folder, "output")
        config.write_text(f"listeners.tcp.1 = {HOST}:{port}\ndistribution.listener.interface = {HOST}\n")
        env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": folder,
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": "bench@localhost",
            "RABBITMQ_DIST_PORT": str(cluster_port),
            "RABBITMQ_CONFIG_FILE": str(config),
            "RABBITMQ_CONF_ENV_FILE": f"{folder}/none",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
        }
        with server(["epmd", "-address", HOST, "-port", str(epmd_port)], epmd_port, env, log):
            with server(["rabbitmq-server"], port, env, log):
                yield port


def within(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give {least} to {most}")
        return int(text)
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--runs", type=within(1, 100), default=3, help="the median counts")
    parser.add_argument("--size", type=within(1, 10_000), default=100, help="percent of the usual events")
    parser.add_argument("--queues", type=within(1, 1000), default=4)
    parser.add_argument("--prefetch", type=within(1, 65_535), default=1000, help="for each queue")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    for name in set(args.cases) - set(CASES):
        parser.error(f"there is no case {name!r}; give {', '.join(CASES)}")
    for program in ["rabbitmq-server", "epmd"]:
        if not shutil.which(program):
            sys.exit(f"{program} is not in PATH; install RabbitMQ 4, which comes with both")

    # The broker is ended on the way out, which a signal's default action would skip.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    rates = {}
    with broker() as port:
        for name in args.cases or CASES:
            case = replace(CASES[name], events=CASES[name].events * args.size // 100)
            runs = [asyncio.run(measure(port, case, args.queues, args.prefetch)) for _ in range(args.runs)]
            rates[name] = statistics.median(runs)
    if args.json:
        print(json.dumps(rates))
    else:
        print("\n".join(f"{name:<12}{rate:>8.0f} /s" for name, rate in rates.items()))


if __name__ == "__main__":
    main()
