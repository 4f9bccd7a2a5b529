from jigless.v1 import procedure_pb2 as _procedure_pb2
from jigless.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AnnotateRequest(_message.Message):
    __slots__ = ("sightings", "frame", "guidance", "panel", "trace")
    SIGHTINGS_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    GUIDANCE_FIELD_NUMBER: _ClassVar[int]
    PANEL_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    sightings: _containers.RepeatedCompositeFieldContainer[_types_pb2.Sighting]
    frame: _types_pb2.Frame
    guidance: _procedure_pb2.Guidance
    panel: _containers.RepeatedCompositeFieldContainer[_types_pb2.Label]
    trace: str
    def __init__(self, sightings: _Optional[_Iterable[_Union[_types_pb2.Sighting, _Mapping]]] = ..., frame: _Optional[_Union[_types_pb2.Frame, _Mapping]] = ..., guidance: _Optional[_Union[_procedure_pb2.Guidance, _Mapping]] = ..., panel: _Optional[_Iterable[_Union[_types_pb2.Label, _Mapping]]] = ..., trace: _Optional[str] = ...) -> None: ...

class AnnotateResponse(_message.Message):
    __slots__ = ("fault", "primitives", "annotated")
    FAULT_FIELD_NUMBER: _ClassVar[int]
    PRIMITIVES_FIELD_NUMBER: _ClassVar[int]
    ANNOTATED_FIELD_NUMBER: _ClassVar[int]
    fault: _types_pb2.Fault
    primitives: _types_pb2.Primitives
    annotated: _types_pb2.Image
    def __init__(self, fault: _Optional[_Union[_types_pb2.Fault, _Mapping]] = ..., primitives: _Optional[_Union[_types_pb2.Primitives, _Mapping]] = ..., annotated: _Optional[_Union[_types_pb2.Image, _Mapping]] = ...) -> None: ...
