from jigless.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DetectRequest(_message.Message):
    __slots__ = ("view", "model", "trace")
    VIEW_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    view: _types_pb2.Image
    model: str
    trace: str
    def __init__(self, view: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., model: _Optional[str] = ..., trace: _Optional[str] = ...) -> None: ...

class DetectResponse(_message.Message):
    __slots__ = ("fault", "boxes", "scores", "features", "feature_width", "shapes")
    FAULT_FIELD_NUMBER: _ClassVar[int]
    BOXES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    FEATURE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    fault: _types_pb2.Fault
    boxes: _containers.RepeatedScalarFieldContainer[float]
    scores: _containers.RepeatedScalarFieldContainer[float]
    features: bytes
    feature_width: int
    shapes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, fault: _Optional[_Union[_types_pb2.Fault, _Mapping]] = ..., boxes: _Optional[_Iterable[float]] = ..., scores: _Optional[_Iterable[float]] = ..., features: _Optional[bytes] = ..., feature_width: _Optional[int] = ..., shapes: _Optional[_Iterable[int]] = ...) -> None: ...
