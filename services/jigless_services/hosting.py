"""What every service has: a guarded server, health, reflection, metrics and a clean shutdown."""

import asyncio
import hmac
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from jigless.errors import JiglessError
from jigless.pairing import bearer
from jigless.wire import GRPC_OPTIONS
from jigless_services.streams import Peer

_GRACE_SECONDS = 2.0
_OPEN_TO_ALL = (health.SERVICE_NAME, reflection.SERVICE_NAME)


@dataclass(frozen=True)
class Place:
    """Where one service listens, and where its peers do."""

    workspace: str
    host: str
    port: int
    metrics_host: str
    metrics_port: int
    peers: dict[str, str] = field(default_factory=dict)
    console_port: int = 0
    records: Path | None = None  # instead of the workspace's own
    attached: bool = False  # stop when standard input closes, so that a killed parent leaves no service behind

    def peer(self, name: str) -> Peer:
        if name not in self.peers:
            raise JiglessError(f"this service needs --peer {name}=HOST:PORT")
        return Peer(name, self.peers[name])


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_authorised(header: str, tokens: Sequence[str]) -> bool:
    return header.isascii() and any(hmac.compare_digest(header, bearer(token)[0][1]) for token in tokens)


class _Guard(grpc.aio.ServerInterceptor):
    def __init__(self, tokens: Sequence[str]) -> None:
        self._tokens = tokens

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        shown = dict(handler_call_details.invocation_metadata).get("authorization", "")
        service = handler_call_details.method.rpartition("/")[0].removeprefix("/")
        if service in _OPEN_TO_ALL or is_authorised(shown, self._tokens):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(requests: object, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong; see `jigless pair`")


async def host(
    place: Place,
    name: str,
    register: Callable[[grpc.aio.Server], None],
    tokens: Sequence[str],
    needs: Sequence[Peer] = (),
    tls: grpc.ServerCredentials | None = None,
    listening: Callable[[], None] = lambda: None,
) -> None:
    """Serves `jigless.v1.<name>` until a signal comes. It is healthy while all that it `needs` are."""
    server = grpc.aio.server(interceptors=[_Guard(tokens)], options=[*GRPC_OPTIONS, ("grpc.so_reuseport", 0)])
    full_name, checks = f"jigless.v1.{name}", health.aio.HealthServicer()
    register(server)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([full_name, *_OPEN_TO_ALL], server)
    address = address_of(place.host, place.port)
    try:
        server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
        prometheus_client.start_http_server(place.metrics_port, place.metrics_host)
    except (RuntimeError, OSError) as error:
        raise JiglessError(f"{name} cannot listen on {address}, with metrics on port {place.metrics_port}") from error

    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    if place.attached:
        loop.add_reader(sys.stdin, stop.set)

    async def check_health() -> bool:
        serving = all([await peer.is_serving() for peer in needs])
        status = health_pb2.HealthCheckResponse.SERVING if serving else health_pb2.HealthCheckResponse.NOT_SERVING
        for service in ("", full_name):
            await checks.set(service, status)
        return serving

    serving = await check_health()
    await server.start()
    listening()
    while not stop.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 1.0 if serving else 0.1)
            break
        serving = await check_health()
    if place.attached:
        loop.remove_reader(sys.stdin)
    await checks.enter_graceful_shutdown()
    await server.stop(_GRACE_SECONDS)
