"""The limits that hold on every port: the HTTP source's and that of the metrics."""

import http.client
import socket
from contextlib import ExitStack, closing, suppress

import pytest
from prometheus_client import CollectorRegistry

from stream_outlier.model.limits import MAX_HEADER_BYTES
from stream_outlier.runtime.metrics.server import MetricsServer
from stream_outlier.sources.http import HttpOptions, connection
from stream_outlier.sources.http.server import Server

GET = b"GET /healthz HTTP/1.1\r\nHost: x\r\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(params=["source", "metrics"])
def port(request):
    number = free_port()
    if request.param == "source":
        server = Server(HttpOptions(listen=f"127.0.0.1:{number}", token="abc"))
    else:
        server = MetricsServer("127.0.0.1", number, CollectorRegistry(), lambda: None)
    with closing(server):
        yield number


def connect(port, sent=b""):
    client = socket.create_connection(("127.0.0.1", port), timeout=30)
    client.sendall(sent)
    return client


def status(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    response.read()
    return response.status


def wait_until_closed(client):
    with suppress(ConnectionError):
        while client.recv(1 << 16):
            pass


def test_headers_are_taken_up_to_the_limit_on_each_request(port):
    start = GET + b"X: " + b"a" * (MAX_HEADER_BYTES - len(GET) - 7)
    with connect(port) as client:
        for _ in range(3):
            client.sendall(start + b"\r\n\r\n")
            assert status(client) in (200, 401)
        client.sendall(start + b"aaaa")
        assert status(client) == 431


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"GET /", b"a"),
        (GET + b"X: ", b"a"),
        (GET, b"X: a\r\n"),
        (GET + b"Transfer-Encoding: chunked\r\n\r\n0\r\nX: ", b"a"),
    ],
    ids=["address", "one header", "many headers", "trailer"],
)
def test_no_part_of_a_request_but_its_body_may_be_long(port, start, piece):
    with connect(port, start) as client, pytest.raises(ConnectionError):
        client.sendall(piece * ((32 << 20) // len(piece)))


@pytest.mark.parametrize(
    ("limit", "sent"),
    [
        ("HEADER_SECONDS", b""),
        ("HEADER_SECONDS", GET + b"\r\n" + GET),
        ("TRANSFER_SECONDS", GET + b"Content-Length: 9\r\n\r\n1"),
        ("IDLE_SECONDS", GET + b"\r\n"),
    ],
)
def test_a_client_that_stalls_is_cut_off(monkeypatch, port, limit, sent):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 600)
    monkeypatch.setattr(connection, limit, 0.05)
    with connect(port, sent) as client:
        wait_until_closed(client)


@pytest.mark.parametrize("sent", [b"", GET, GET + b"\r\n"], ids=["mute", "slow", "answered"])
def test_idle_connections_make_way_for_a_new_one(monkeypatch, port, sent):
    monkeypatch.setattr(connection, "MAX_CONNECTIONS", 5)
    monkeypatch.setattr(connection, "HEADER_SECONDS", 600)
    with ExitStack() as stack:
        idle = []
        for _ in range(20):
            idle.append(stack.enter_context(connect(port, sent)))
            if sent.endswith(b"\r\n\r\n"):
                status(idle[-1])
        assert status(stack.enter_context(connect(port, GET + b"\r\n"))) in (200, 401)
        for client in idle[:10]:
            wait_until_closed(client)


def test_a_post_that_is_being_scored_keeps_its_connection(monkeypatch):
    monkeypatch.setattr(connection, "MAX_CONNECTIONS", 1)
    number = free_port()
    request = b'POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 7\r\n\r\n{"v":1}'
    with (
        closing(Server(HttpOptions(listen=f"127.0.0.1:{number}"))) as server,
        connect(number, request) as sender,
    ):
        post = server.posts.get(timeout=30)
        with connect(number) as newcomer:
            assert status(newcomer) == 503
        server.reply(post, [b"{}"], accepted=True)
        assert status(sender) == 200
