from jigless.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Overlay(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OVERLAY_UNSPECIFIED: _ClassVar[Overlay]
    OVERLAY_PRIMITIVES: _ClassVar[Overlay]
    OVERLAY_DRAWN: _ClassVar[Overlay]
OVERLAY_UNSPECIFIED: Overlay
OVERLAY_PRIMITIVES: Overlay
OVERLAY_DRAWN: Overlay

class StreamRequest(_message.Message):
    __slots__ = ("frame", "overlay")
    FRAME_FIELD_NUMBER: _ClassVar[int]
    OVERLAY_FIELD_NUMBER: _ClassVar[int]
    frame: _types_pb2.Frame
    overlay: Overlay
    def __init__(self, frame: _Optional[_Union[_types_pb2.Frame, _Mapping]] = ..., overlay: _Optional[_Union[Overlay, str]] = ...) -> None: ...

class StreamResponse(_message.Message):
    __slots__ = ("frame_id", "capture_time_ns", "world_from_camera", "fault", "sightings", "primitives", "annotated", "frames_dropped", "stage_seconds")
    class StageSecondsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    FRAME_ID_FIELD_NUMBER: _ClassVar[int]
    CAPTURE_TIME_NS_FIELD_NUMBER: _ClassVar[int]
    WORLD_FROM_CAMERA_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    SIGHTINGS_FIELD_NUMBER: _ClassVar[int]
    PRIMITIVES_FIELD_NUMBER: _ClassVar[int]
    ANNOTATED_FIELD_NUMBER: _ClassVar[int]
    FRAMES_DROPPED_FIELD_NUMBER: _ClassVar[int]
    STAGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    frame_id: int
    capture_time_ns: int
    world_from_camera: _containers.RepeatedScalarFieldContainer[float]
    fault: _types_pb2.Fault
    sightings: _containers.RepeatedCompositeFieldContainer[_types_pb2.Sighting]
    primitives: _types_pb2.Primitives
    annotated: _types_pb2.Image
    frames_dropped: int
    stage_seconds: _containers.ScalarMap[str, float]
    def __init__(self, frame_id: _Optional[int] = ..., capture_time_ns: _Optional[int] = ..., world_from_camera: _Optional[_Iterable[float]] = ..., fault: _Optional[_Union[_types_pb2.Fault, _Mapping]] = ..., sightings: _Optional[_Iterable[_Union[_types_pb2.Sighting, _Mapping]]] = ..., primitives: _Optional[_Union[_types_pb2.Primitives, _Mapping]] = ..., annotated: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., frames_dropped: _Optional[int] = ..., stage_seconds: _Optional[_Mapping[str, float]] = ...) -> None: ...
