"""Answers a frame with poses. It calls detection itself, so a frame is decoded once and features cross one hop."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from jigless.detection import Detections
from jigless.geometry import Array
from jigless.networks.model import Manifest
from jigless.pipeline import Pipeline
from jigless.procedure.inspector import Inspector
from jigless.timing import Timings, timed
from jigless.tracking.tracker import Tracker
from jigless.v1.detection_pb2 import DetectRequest, DetectResponse
from jigless.v1.detection_pb2_grpc import DetectionServiceStub
from jigless.v1.pose_pb2 import LocateRequest, LocateResponse
from jigless.v1.pose_pb2_grpc import add_PoseServiceServicer_to_server
from jigless.wire import raw_message, read_frame_message, sighting_message
from jigless.workspace import Workspace
from jigless_services.credentials import inner_token
from jigless_services.hosting import Place, host
from jigless_services.metrics import PARTS_TRACKED, STAGE_SECONDS
from jigless_services.streams import ANSWER_SECONDS, Link, Peer, Unavailable, answer_each


class PoseService:
    def __init__(self, workspace: Workspace, detection: Peer) -> None:
        self._identity, self._loop = Manifest.read(workspace.model_folder).identity, asyncio.get_running_loop()
        self._detection = Link[DetectRequest, DetectResponse](detection, DetectionServiceStub(detection.channel).Detect)
        self._workspace, self._version = workspace, workspace.procedure_version
        self._pipeline = Pipeline(workspace, self._detect)
        self._pipeline.warm_up()
        self._frames, self._acquisitions = ThreadPoolExecutor(), ThreadPoolExecutor(2)

    async def Locate(self, requests: AsyncIterator[LocateRequest], context: object) -> AsyncIterator[LocateResponse]:
        inspector = Inspector(self._workspace, self._pipeline.gauges, self._pipeline.lookalikes)
        answer, tracked = partial(self._answer, Tracker(self._pipeline, self._acquisitions), inspector), 0
        try:
            async for response in answer_each(requests, answer, LocateResponse, self._frames):
                PARTS_TRACKED.inc(len(response.sightings) - tracked)
                tracked = len(response.sightings)
                yield response
        finally:
            PARTS_TRACKED.dec(tracked)

    def _answer(self, tracker: Tracker, inspector: Inspector, request: LocateRequest) -> LocateResponse:
        timings: Timings = {}
        with timed(timings, "decode"):
            frame = read_frame_message(request.frame)
        sightings = (self._pipeline.find if request.frame.stands_alone else tracker.step)(frame, timings)
        response = LocateResponse(sightings=map(sighting_message, sightings))
        if not request.frame.stands_alone:
            response.lost_tracks.extend(tracker.lost)
            if request.HasField("task"):
                if request.task.procedure_version != self._version:
                    raise Unavailable("the gateway and the pose service hold different procedures; restart both")
                with timed(timings, "check"):
                    finding, guidance = inspector.look(tracker, request.task, request.frame.lens_is_guessed)
                response.MergeFrom(LocateResponse(finding=finding, guidance=guidance))
        for stage, seconds in timings.items():
            STAGE_SECONDS.labels(stage).observe(seconds)
        response.stage_seconds.update(timings)
        return response

    def _detect(self, view: Array) -> Detections:
        asked = self._detection.ask(DetectRequest(view=raw_message(view), model=self._identity))
        found = asyncio.run_coroutine_threadsafe(asked, self._loop).result(2 * ANSWER_SECONDS)
        features = np.frombuffer(found.features, np.float16).reshape(-1, found.feature_width)
        boxes, scores = np.array(found.boxes, np.float32).reshape(-1, 4), np.array(found.scores, np.float32)
        return Detections(boxes, scores, features, list(found.shapes))

    async def close(self) -> None:
        """Searches that are under way need the event loop to finish."""
        for pool in (self._frames, self._acquisitions):
            await asyncio.to_thread(pool.shutdown, cancel_futures=True)


async def run(place: Place) -> None:
    detection = place.peer("detection")
    service = PoseService(Workspace.open(place.workspace), detection)
    await host(place, "PoseService", partial(add_PoseServiceServicer_to_server, service), [inner_token()], [detection])
    await service.close()
