"""What clients talk to: streams of frames, the controls of each station's run, and the console."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import TypeAlias, TypeVar

import grpc
from filelock import FileLock, Timeout

from jigless.errors import JiglessError
from jigless.pairing import LOOPBACK, Pairing, local_pairing_path
from jigless.procedure.records import RecordError, Records
from jigless.v1 import gateway_pb2 as pb
from jigless.v1.gateway_pb2_grpc import add_GatewayServiceServicer_to_server
from jigless.v1.overlay_pb2 import AnnotateRequest
from jigless.workspace import Workspace
from jigless_services import credentials
from jigless_services.gateway.console import Console
from jigless_services.gateway.session import Session, overlay_link
from jigless_services.gateway.stations import Stations
from jigless_services.hosting import Place, address_of, host
from jigless_services.metrics import STREAMS
from jigless_services.streams import Peer, Unavailable

T = TypeVar("T")
Context: TypeAlias = grpc.aio.ServicerContext


class GatewayService:
    def __init__(self, pose: Peer, overlay: Peer, stations: Stations) -> None:
        self._peers, self._stations, self._overlay = (pose, overlay), stations, overlay_link(overlay)

    async def Stream(self, requests: AsyncIterator[pb.StreamRequest], context: Context) -> None:
        with STREAMS.track_inprogress(), closing(Session(*self._peers, self._stations)) as session:
            async with aclosing(session.results(requests)) as results:
                async for response in results:
                    await context.write(response)

    async def Control(self, request: pb.ControlRequest, context: Context) -> pb.ControlResponse:
        return await _answer(self.control(request), context)

    async def ListStations(self, request: pb.ListStationsRequest, context: Context) -> pb.ListStationsResponse:
        return self._stations.listing()

    async def ListRuns(self, request: pb.ListRunsRequest, context: Context) -> pb.ListRunsResponse:
        return await _answer(self._stations.runs(request), context)

    async def control(self, request: pb.ControlRequest) -> pb.ControlResponse:
        picture, station = None, self._stations.get(request.station.strip())
        if station and (glimpse := station.live_glimpse) and request.action in (pb.ACTION_CONFIRM, pb.ACTION_OVERRIDE):
            with suppress(JiglessError):  # a person's word is recorded even when no picture can be had
                drawing = AnnotateRequest(frame=glimpse.frame, panel=station.panel(glimpse.finding))
                picture = (await self._overlay.ask(drawing)).annotated.data
        return await self._stations.control(request, picture)


async def _answer(work: Awaitable[T], context: Context) -> T:
    try:
        return await work
    except JiglessError as error:
        is_ours = isinstance(error, Unavailable | RecordError)
        await context.abort(grpc.StatusCode.UNAVAILABLE if is_ours else grpc.StatusCode.FAILED_PRECONDITION, str(error))
        raise


async def run(place: Place) -> None:
    workspace, peers = Workspace.open(place.workspace), (place.peer("pose"), place.peer("overlay"))
    records = Records(place.records or workspace.records_path, create=True)
    try:  # held until the process ends, however it does
        (sole_writer := FileLock(f"{records.path}.lock", mode=0o600)).acquire(timeout=2)
    except Timeout as error:
        raise JiglessError(
            f"another gateway keeps its record in {records.path}; name another with --records"
        ) from error
    stations = Stations(workspace, records)
    # The local token lasts for this run. The lasting one is accepted over TLS alone.
    tokens, certificate, tls = [credentials.new_token()], "", None
    if place.host != LOOPBACK:
        key, certificate = credentials.key_and_certificate()
        tokens.append(credentials.client_token())
        tls = grpc.ssl_server_credentials([(key.encode(), certificate.encode())])
    reachable, path = LOOPBACK if place.host in ("0.0.0.0", "::") else place.host, local_pairing_path(place.port)
    pairing = Pairing(1, address_of(reachable, place.port), tokens[0], certificate, place.console_port)
    service = GatewayService(*peers, stations)
    register = partial(add_GatewayServiceServicer_to_server, service)
    async with Console(stations, service.control, peers, tokens).serving(place.host, place.console_port, bool(tls)):
        await host(place, "GatewayService", register, tokens, peers, tls, listening=lambda: pairing.write(path))
    path.unlink(missing_ok=True)
    sole_writer.release()
