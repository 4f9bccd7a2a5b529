from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Lens(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LENS_UNSPECIFIED: _ClassVar[Lens]
    LENS_RATIONAL: _ClassVar[Lens]
    LENS_EQUIDISTANT: _ClassVar[Lens]

class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENCODING_UNSPECIFIED: _ClassVar[Encoding]
    ENCODING_JPEG: _ClassVar[Encoding]
    ENCODING_PNG: _ClassVar[Encoding]
    ENCODING_NV12: _ClassVar[Encoding]
    ENCODING_RGB: _ClassVar[Encoding]
    ENCODING_BGR: _ClassVar[Encoding]
    ENCODING_GREY: _ClassVar[Encoding]

class TrackState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TRACK_STATE_UNSPECIFIED: _ClassVar[TrackState]
    TRACK_STATE_TRACKED: _ClassVar[TrackState]
    TRACK_STATE_UNCERTAIN: _ClassVar[TrackState]

class LineKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LINE_KIND_UNSPECIFIED: _ClassVar[LineKind]
    LINE_KIND_OUTLINE: _ClassVar[LineKind]
    LINE_KIND_AXIS: _ClassVar[LineKind]
    LINE_KIND_GHOST: _ClassVar[LineKind]
    LINE_KIND_HIGHLIGHT: _ClassVar[LineKind]
    LINE_KIND_ARROW: _ClassVar[LineKind]

class FaultKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FAULT_KIND_UNSPECIFIED: _ClassVar[FaultKind]
    FAULT_KIND_BAD_FRAME: _ClassVar[FaultKind]
    FAULT_KIND_UNAVAILABLE: _ClassVar[FaultKind]
LENS_UNSPECIFIED: Lens
LENS_RATIONAL: Lens
LENS_EQUIDISTANT: Lens
ENCODING_UNSPECIFIED: Encoding
ENCODING_JPEG: Encoding
ENCODING_PNG: Encoding
ENCODING_NV12: Encoding
ENCODING_RGB: Encoding
ENCODING_BGR: Encoding
ENCODING_GREY: Encoding
TRACK_STATE_UNSPECIFIED: TrackState
TRACK_STATE_TRACKED: TrackState
TRACK_STATE_UNCERTAIN: TrackState
LINE_KIND_UNSPECIFIED: LineKind
LINE_KIND_OUTLINE: LineKind
LINE_KIND_AXIS: LineKind
LINE_KIND_GHOST: LineKind
LINE_KIND_HIGHLIGHT: LineKind
LINE_KIND_ARROW: LineKind
FAULT_KIND_UNSPECIFIED: FaultKind
FAULT_KIND_BAD_FRAME: FaultKind
FAULT_KIND_UNAVAILABLE: FaultKind

class Camera(_message.Message):
    __slots__ = ("width", "height", "fx", "fy", "cx", "cy", "distortion", "lens", "xi")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    FX_FIELD_NUMBER: _ClassVar[int]
    FY_FIELD_NUMBER: _ClassVar[int]
    CX_FIELD_NUMBER: _ClassVar[int]
    CY_FIELD_NUMBER: _ClassVar[int]
    DISTORTION_FIELD_NUMBER: _ClassVar[int]
    LENS_FIELD_NUMBER: _ClassVar[int]
    XI_FIELD_NUMBER: _ClassVar[int]
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: _containers.RepeatedScalarFieldContainer[float]
    lens: Lens
    xi: float
    def __init__(self, width: _Optional[int] = ..., height: _Optional[int] = ..., fx: _Optional[float] = ..., fy: _Optional[float] = ..., cx: _Optional[float] = ..., cy: _Optional[float] = ..., distortion: _Optional[_Iterable[float]] = ..., lens: _Optional[_Union[Lens, str]] = ..., xi: _Optional[float] = ...) -> None: ...

class Image(_message.Message):
    __slots__ = ("encoding", "data", "width", "height", "stride")
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    encoding: Encoding
    data: bytes
    width: int
    height: int
    stride: int
    def __init__(self, encoding: _Optional[_Union[Encoding, str]] = ..., data: _Optional[bytes] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., stride: _Optional[int] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("id", "capture_time_ns", "image", "camera", "world_from_camera", "stands_alone", "depth", "partner", "lens_is_guessed")
    ID_FIELD_NUMBER: _ClassVar[int]
    CAPTURE_TIME_NS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    WORLD_FROM_CAMERA_FIELD_NUMBER: _ClassVar[int]
    STANDS_ALONE_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    PARTNER_FIELD_NUMBER: _ClassVar[int]
    LENS_IS_GUESSED_FIELD_NUMBER: _ClassVar[int]
    id: int
    capture_time_ns: int
    image: Image
    camera: Camera
    world_from_camera: _containers.RepeatedScalarFieldContainer[float]
    stands_alone: bool
    depth: Depth
    partner: Partner
    lens_is_guessed: bool
    def __init__(self, id: _Optional[int] = ..., capture_time_ns: _Optional[int] = ..., image: _Optional[_Union[Image, _Mapping]] = ..., camera: _Optional[_Union[Camera, _Mapping]] = ..., world_from_camera: _Optional[_Iterable[float]] = ..., stands_alone: _Optional[bool] = ..., depth: _Optional[_Union[Depth, _Mapping]] = ..., partner: _Optional[_Union[Partner, _Mapping]] = ..., lens_is_guessed: _Optional[bool] = ...) -> None: ...

class Depth(_message.Message):
    __slots__ = ("counts", "metres_per_count")
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    METRES_PER_COUNT_FIELD_NUMBER: _ClassVar[int]
    counts: bytes
    metres_per_count: float
    def __init__(self, counts: _Optional[bytes] = ..., metres_per_count: _Optional[float] = ...) -> None: ...

class Partner(_message.Message):
    __slots__ = ("image", "camera", "partner_from_camera")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    PARTNER_FROM_CAMERA_FIELD_NUMBER: _ClassVar[int]
    image: Image
    camera: Camera
    partner_from_camera: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, image: _Optional[_Union[Image, _Mapping]] = ..., camera: _Optional[_Union[Camera, _Mapping]] = ..., partner_from_camera: _Optional[_Iterable[float]] = ...) -> None: ...

class Sighting(_message.Message):
    __slots__ = ("part_id", "name", "score", "camera_from_part", "box", "track_id", "state", "covariance", "is_ambiguous")
    PART_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FROM_PART_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    TRACK_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    COVARIANCE_FIELD_NUMBER: _ClassVar[int]
    IS_AMBIGUOUS_FIELD_NUMBER: _ClassVar[int]
    part_id: int
    name: str
    score: float
    camera_from_part: _containers.RepeatedScalarFieldContainer[float]
    box: _containers.RepeatedScalarFieldContainer[float]
    track_id: int
    state: TrackState
    covariance: _containers.RepeatedScalarFieldContainer[float]
    is_ambiguous: bool
    def __init__(self, part_id: _Optional[int] = ..., name: _Optional[str] = ..., score: _Optional[float] = ..., camera_from_part: _Optional[_Iterable[float]] = ..., box: _Optional[_Iterable[float]] = ..., track_id: _Optional[int] = ..., state: _Optional[_Union[TrackState, str]] = ..., covariance: _Optional[_Iterable[float]] = ..., is_ambiguous: _Optional[bool] = ...) -> None: ...

class Lines(_message.Message):
    __slots__ = ("kind", "colour", "segments")
    KIND_FIELD_NUMBER: _ClassVar[int]
    COLOUR_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    kind: LineKind
    colour: int
    segments: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, kind: _Optional[_Union[LineKind, str]] = ..., colour: _Optional[int] = ..., segments: _Optional[_Iterable[float]] = ...) -> None: ...

class Label(_message.Message):
    __slots__ = ("text", "colour", "position", "mask")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    COLOUR_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    text: str
    colour: int
    position: _containers.RepeatedScalarFieldContainer[float]
    mask: bytes
    def __init__(self, text: _Optional[str] = ..., colour: _Optional[int] = ..., position: _Optional[_Iterable[float]] = ..., mask: _Optional[bytes] = ...) -> None: ...

class Primitives(_message.Message):
    __slots__ = ("lines", "labels", "panel")
    LINES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PANEL_FIELD_NUMBER: _ClassVar[int]
    lines: _containers.RepeatedCompositeFieldContainer[Lines]
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    panel: _containers.RepeatedCompositeFieldContainer[Label]
    def __init__(self, lines: _Optional[_Iterable[_Union[Lines, _Mapping]]] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ..., panel: _Optional[_Iterable[_Union[Label, _Mapping]]] = ...) -> None: ...

class Fault(_message.Message):
    __slots__ = ("kind", "message")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    kind: FaultKind
    message: str
    def __init__(self, kind: _Optional[_Union[FaultKind, str]] = ..., message: _Optional[str] = ...) -> None: ...
