"""One camera's stream to a gateway."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Self

import grpc
import numpy as np

from jigless import wire
from jigless.camera import Camera
from jigless.commands.options import DEFAULT_PORT
from jigless.errors import JiglessError
from jigless.frame import Sighting
from jigless.geometry import Array
from jigless.pairing import Pairing, bearer
from jigless.v1 import gateway_pb2, procedure_pb2
from jigless.v1 import types_pb2 as pb
from jigless.v1.gateway_pb2_grpc import GatewayServiceStub

Overlay = Literal["none", "primitives", "drawn"]
Action = Literal["start", "confirm", "back", "pause", "resume", "override", "abandon"]
_CONTROL_SECONDS = 40
_OVERLAYS = {
    "none": gateway_pb2.OVERLAY_UNSPECIFIED,
    "primitives": gateway_pb2.OVERLAY_PRIMITIVES,
    "drawn": gateway_pb2.OVERLAY_DRAWN,
}
# Beyond this many unanswered frames the link is slower than the camera, and more would only wait in its buffers.
_MOST_IN_FLIGHT = 4


@dataclass(frozen=True, eq=False)
class Result:
    frame_id: int
    capture_time: float
    parts: list[Sighting]
    error: str | None  # why this frame has no parts; the stream goes on
    primitives: pb.Primitives
    annotated: Array | None  # RGB
    latency: float  # seconds from `send` to here
    stage_seconds: dict[str, float]
    frames_dropped: int  # so far, here and in the services
    lost_tracks: list[int]
    finding: procedure_pb2.Finding | None  # on the step in hand
    run: procedure_pb2.Run | None  # the station's latest


class Client:
    """`ask` for one picture at a time; or `send` from one thread and iterate over the results in another."""

    def __init__(self, pairing: Pairing | None = None, overlay: Overlay = "none", station: str = "") -> None:
        """Without a pairing, it joins your own `jigless serve`. Without a station, no step is checked."""
        self._pairing, self._overlay = pairing or Pairing.local(DEFAULT_PORT), _OVERLAYS[overlay]
        self._ids, self._changed = itertools.count(), threading.Condition()
        self._waiting: gateway_pb2.StreamRequest | None = None
        self._sent_at: dict[int, float] = {}
        self._dropped, self._finished = 0, False
        self._station, self._channel = station, self._pairing.channel()
        self._stub = GatewayServiceStub(self._channel)
        self._call = self._stub.Stream(self._requests(), metadata=bearer(self._pairing.token))

    def send(
        self,
        image: Array | pb.Image,
        camera: Camera,
        capture_time: float | None = None,
        world_from_camera: Array | None = None,
        stands_alone: bool = False,
        depth: Array | None = None,
        partner: tuple[Array, Camera, Array] | None = None,
        lens_is_guessed: bool = False,
    ) -> int:
        """Never waits: a frame that has not left yet is replaced. An RGB array goes as JPEG. Returns the frame's id.

        `depth` is in metres. `partner` is a stereo pair's other picture, its camera and `partner_from_camera`.
        """
        started = time.perf_counter()
        if isinstance(image, np.ndarray) and (image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size):
            raise JiglessError(f"a picture is RGB bytes [height, width, 3], not {image.dtype} {list(image.shape)}")
        frame = pb.Frame(
            id=next(self._ids),
            capture_time_ns=round(1e9 * (started if capture_time is None else capture_time)),
            image=image if isinstance(image, pb.Image) else wire.jpeg_message(image),
            camera=wire.camera_message(camera),
            world_from_camera=None if world_from_camera is None else world_from_camera.ravel().tolist(),
            stands_alone=stands_alone,
            depth=None if depth is None else wire.depth_message(depth),
            partner=wire.partner_message(*partner) if partner else None,
            lens_is_guessed=lens_is_guessed,
        )
        with self._changed:
            if self._waiting:
                del self._sent_at[self._waiting.frame.id]
                self._dropped += 1
            self._waiting, self._sent_at[frame.id] = (
                gateway_pb2.StreamRequest(frame=frame, overlay=self._overlay, station=self._station),
                started,
            )
            self._changed.notify()
        return frame.id

    def ask(self, image: Array | pb.Image, camera: Camera, depth: Array | None = None) -> Result:
        """The result for one picture, which stands alone."""
        frame_id = self.send(image, camera, stands_alone=True, depth=depth)
        return next(result for result in self if result.frame_id == frame_id)

    def control(
        self, action: Action, step: str = "", serial: str = "", person: str = "", reason: str = ""
    ) -> procedure_pb2.Run:
        """Steers the station's run, and returns it once the change is on disk."""
        fields = {"step": step, "serial": serial, "person": person, "reason": reason}
        request = gateway_pb2.ControlRequest(station=self._station, action=f"ACTION_{action.upper()}", **fields)
        with self._explaining():
            return self._stub.Control(request, metadata=bearer(self._pairing.token), timeout=_CONTROL_SECONDS).run

    def finish(self) -> None:
        """No more frames will come; the results end after the last one's."""
        with self._changed:
            self._finished = True
            self._changed.notify()

    def close(self) -> None:
        self._call.cancel()
        self.finish()
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        with self._explaining():
            response = next(self._call)
        with self._changed:
            sent_at = self._sent_at[response.frame_id]
            self._sent_at = {frame_id: at for frame_id, at in self._sent_at.items() if frame_id > response.frame_id}
            self._changed.notify()
        return Result(
            frame_id=response.frame_id,
            capture_time=response.capture_time_ns / 1e9,
            parts=[wire.read_sighting_message(message) for message in response.sightings],
            error=response.fault.message if response.HasField("fault") else None,
            primitives=response.primitives,
            annotated=wire.read_image_message(response.annotated) if response.HasField("annotated") else None,
            latency=time.perf_counter() - sent_at,
            stage_seconds=dict(response.stage_seconds),
            frames_dropped=self._dropped + response.frames_dropped,
            lost_tracks=list(response.lost_tracks),
            finding=response.finding if response.HasField("finding") else None,
            run=response.run if response.HasField("run") else None,
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            is_refusal = error.code() == grpc.StatusCode.FAILED_PRECONDITION
            source = "" if is_refusal else f"the gateway at {self._pairing.address}: "
            raise JiglessError(f"{source}{error.details()}") from error

    def _requests(self) -> Iterator[gateway_pb2.StreamRequest]:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._finished or (self._waiting and len(self._sent_at) <= _MOST_IN_FLIGHT)
                )
                request, self._waiting = self._waiting, None
            if request is None:
                return
            yield request
