from jigless.v1 import procedure_pb2 as _procedure_pb2
from jigless.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LocateRequest(_message.Message):
    __slots__ = ("frame", "task", "trace")
    FRAME_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    frame: _types_pb2.Frame
    task: _procedure_pb2.Task
    trace: str
    def __init__(self, frame: _Optional[_Union[_types_pb2.Frame, _Mapping]] = ..., task: _Optional[_Union[_procedure_pb2.Task, _Mapping]] = ..., trace: _Optional[str] = ...) -> None: ...

class LocateResponse(_message.Message):
    __slots__ = ("fault", "sightings", "stage_seconds", "lost_tracks", "finding", "guidance")
    class StageSecondsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    FAULT_FIELD_NUMBER: _ClassVar[int]
    SIGHTINGS_FIELD_NUMBER: _ClassVar[int]
    STAGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LOST_TRACKS_FIELD_NUMBER: _ClassVar[int]
    FINDING_FIELD_NUMBER: _ClassVar[int]
    GUIDANCE_FIELD_NUMBER: _ClassVar[int]
    fault: _types_pb2.Fault
    sightings: _containers.RepeatedCompositeFieldContainer[_types_pb2.Sighting]
    stage_seconds: _containers.ScalarMap[str, float]
    lost_tracks: _containers.RepeatedScalarFieldContainer[int]
    finding: _procedure_pb2.Finding
    guidance: _procedure_pb2.Guidance
    def __init__(self, fault: _Optional[_Union[_types_pb2.Fault, _Mapping]] = ..., sightings: _Optional[_Iterable[_Union[_types_pb2.Sighting, _Mapping]]] = ..., stage_seconds: _Optional[_Mapping[str, float]] = ..., lost_tracks: _Optional[_Iterable[int]] = ..., finding: _Optional[_Union[_procedure_pb2.Finding, _Mapping]] = ..., guidance: _Optional[_Union[_procedure_pb2.Guidance, _Mapping]] = ...) -> None: ...
