"""Carries each client's frames through pose and overlay. The two work at once, each on its newest frame."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from functools import partial

import grpc

from jigless.errors import JiglessError
from jigless.pairing import LOOPBACK, Pairing, local_pairing_path
from jigless.v1 import gateway_pb2
from jigless.v1 import types_pb2 as pb
from jigless.v1.gateway_pb2 import StreamRequest, StreamResponse
from jigless.v1.gateway_pb2_grpc import add_GatewayServiceServicer_to_server
from jigless.v1.overlay_pb2 import AnnotateRequest, AnnotateResponse
from jigless.v1.overlay_pb2_grpc import OverlayServiceStub
from jigless.v1.pose_pb2 import LocateRequest, LocateResponse
from jigless.v1.pose_pb2_grpc import PoseServiceStub
from jigless_services import credentials
from jigless_services.hosting import Place, address_of, host
from jigless_services.metrics import FRAME_SECONDS, FRAMES_DROPPED, STAGE_SECONDS, STREAMS
from jigless_services.streams import Link, Peer, count_outcome, fault_of, newest


@dataclass
class _Job:
    request: StreamRequest
    response: StreamResponse = field(default_factory=StreamResponse)
    fault: pb.Fault | None = None
    arrived: float = field(default_factory=time.perf_counter)


class _Session:
    def __init__(self, pose: Peer, overlay: Peer) -> None:
        self._pose = Link[LocateRequest, LocateResponse](pose, PoseServiceStub(pose.channel).Locate)
        self._overlay = Link[AnnotateRequest, AnnotateResponse](overlay, OverlayServiceStub(overlay.channel).Annotate)
        self._dropped = 0

    async def results(self, requests: AsyncIterator[StreamRequest]) -> AsyncGenerator[StreamResponse, None]:
        located = self._stage("pose", self._locate, (_Job(request) async for request in requests))
        async for job in self._stage("overlay", self._annotate, located):
            frame, response = job.request.frame, StreamResponse(fault=job.fault) if job.fault else job.response
            response.frame_id, response.capture_time_ns = frame.id, frame.capture_time_ns
            response.world_from_camera.extend(frame.world_from_camera)
            response.frames_dropped = self._dropped
            response.stage_seconds["gateway"] = seconds = time.perf_counter() - job.arrived
            FRAME_SECONDS.observe(seconds)
            count_outcome(job.fault)
            yield response

    def close(self) -> None:
        self._pose.close()
        self._overlay.close()

    async def _stage(
        self, name: str, work: Callable[[_Job], Awaitable[None]], jobs: AsyncIterator[_Job]
    ) -> AsyncIterator[_Job]:
        def dropped() -> None:
            self._dropped += 1
            FRAMES_DROPPED.labels(name).inc()

        FRAMES_DROPPED.labels(name)  # so that it is scraped as zero
        async with aclosing(newest(jobs, dropped)) as latest:
            async for job in latest:
                if not job.fault and (name == "pose" or job.request.overlay):
                    started = time.perf_counter()
                    job.fault = await fault_of(work(job))
                    job.response.stage_seconds[name] = seconds = time.perf_counter() - started
                    STAGE_SECONDS.labels(name).observe(seconds)
                yield job

    async def _locate(self, job: _Job) -> None:
        located = await self._pose.ask(LocateRequest(frame=job.request.frame))
        job.response.sightings.extend(located.sightings)
        job.response.stage_seconds.update(located.stage_seconds)

    async def _annotate(self, job: _Job) -> None:
        if job.request.overlay not in gateway_pb2.Overlay.values():
            raise JiglessError(f"the overlay {job.request.overlay} is unknown")
        drawn = job.request.overlay == gateway_pb2.OVERLAY_DRAWN
        asked = AnnotateRequest(sightings=job.response.sightings, frame=job.request.frame if drawn else None)
        answer = await self._overlay.ask(asked)
        job.response.MergeFrom(
            StreamResponse(annotated=answer.annotated) if drawn else StreamResponse(primitives=answer.primitives)
        )


class GatewayService:
    def __init__(self, pose: Peer, overlay: Peer) -> None:
        self._peers = (pose, overlay)

    async def Stream(self, requests: AsyncIterator[StreamRequest], context: grpc.aio.ServicerContext) -> None:
        with STREAMS.track_inprogress(), closing(_Session(*self._peers)) as session:
            async with aclosing(session.results(requests)) as results:
                async for response in results:
                    await context.write(response)


async def run(place: Place) -> None:
    peers = (place.peer("pose"), place.peer("overlay"))
    # The local token lasts for this run. The lasting one is accepted over TLS alone.
    tokens, certificate, tls = [credentials.new_token()], "", None
    if place.host != LOOPBACK:
        key, certificate = credentials.key_and_certificate()
        tokens.append(credentials.client_token())
        tls = grpc.ssl_server_credentials([(key.encode(), certificate.encode())])
    reachable = LOOPBACK if place.host in ("0.0.0.0", "::") else place.host
    pairing, path = (
        Pairing(1, address_of(reachable, place.port), tokens[0], certificate),
        local_pairing_path(place.port),
    )
    register = partial(add_GatewayServiceServicer_to_server, GatewayService(*peers))
    await host(place, "GatewayService", register, tokens, peers, tls, listening=lambda: pairing.write(path))
    path.unlink(missing_ok=True)
