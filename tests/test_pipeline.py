from concurrent.futures import Future
from dataclasses import replace

import cv2
import numpy as np
import pytest
from conftest import XR4, assert_finds_all, shoot
from jigless_training.evaluation.tally import Tally

from jigless.camera import Camera
from jigless.errors import JiglessError
from jigless.frame import Frame
from jigless.geometry import rigid, rotation_about, rotation_angle, transform_points
from jigless.overlay.drawing import draw_primitives
from jigless.overlay.primitives import primitives
from jigless.parts import Placement
from jigless.rendering.film import CAMERA
from jigless.rendering.scenes import SceneSampler
from jigless.tracking import tracker as tracker_module
from jigless.tracking.crop import Pyramid
from jigless.tracking.tracker import Tracker
from jigless.v1 import types_pb2 as pb


def test_all_eleven_parts_are_found(pipeline, bench_photo):
    assert len(bench_photo.truths) == 11
    assert_finds_all(pipeline.find(Frame(bench_photo.image, CAMERA), {}), bench_photo.truths)


@pytest.mark.parametrize("camera", [XR4, Camera(800, 600, 640, 620, 430, 280, (-0.3, 0.08))])
def test_lens_distortion_is_honoured_away_from_the_centre(pipeline, film, camera):
    scene = film.scene(0)
    photo = shoot(
        replace(scene, world_from_camera=scene.world_from_camera @ rigid(rotation_about((1, 1.5, 0), 0.25))), camera
    )
    assert_finds_all(pipeline.find(Frame(photo.image, camera), {}), photo.truths, 4, 10)


def test_random_scenes(pipeline, kit):
    sampler, camera, tally = SceneSampler(kit, 4242), Camera.centred(640, 480, 800), Tally(kit.parts, 0.5, (0.2, 0.6))
    for index in range(50):
        photo = shoot(sampler.scene(index, camera), camera)
        tally.add(pipeline.find(Frame(photo.image, camera), {}), photo.labels(camera))
    figures = tally.summary()
    assert figures["parts"] > 200 and figures["precision"] > 0.93 and figures["recall"] > 0.9, figures
    assert figures["mean_deg"] < 17 and figures["median_mm"] < 2, figures


@pytest.mark.parametrize("size", [(1, 1), (17, 33), (480, 640)])
def test_empty_frames_give_nothing(pipeline, size):
    for image in (
        np.zeros((*size, 3), np.uint8),
        np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8),
    ):
        assert pipeline.find(Frame(image, Camera.centred(*size[::-1], 600)), {}) == []


def test_alignment_recovers_a_disturbed_pose(pipeline, bench_photo):
    truth = next(truth for truth in bench_photo.truths if truth.part.name == "star_tracker")
    fitter = pipeline.fitters[truth.part]
    crop = Pyramid(Frame(bench_photo.image, CAMERA)).crop(
        transform_points(truth.camera_from_part, truth.part.centre), fitter.radius
    )
    poses = fitter.into(crop, truth.camera_from_part)[None] @ rigid(rotation_about((1, 2, 0), 0.14), (0.002, 0, 0.001))
    fitter.approach(crop, poses)
    fitter.polish(crop, poses)
    angle, distance = truth.part.pose_error(fitter.out_of(crop, poses[0]), truth.camera_from_part)
    assert np.degrees(angle) < 0.7 and distance < 0.0015


class Stalled:
    def submit(self, *arguments):
        return Future()


def test_tracking_follows_a_carried_part_without_acquisition(pipeline, film):
    tracker, ids = Tracker(pipeline, Stalled()), set()
    for seconds in np.arange(0.9, 2.4, 1 / 30):
        photo = shoot(film.scene(seconds), CAMERA)
        sightings = tracker.step(Frame(photo.image, CAMERA, seconds), {})
        ids |= {sighting.track_id for sighting in sightings}
    assert len(ids) == 11
    assert_finds_all(sightings, photo.truths, 4, 8)


def test_a_hidden_part_is_dropped_and_found_again_while_the_others_hold_still(pipeline, film, bench_photo):
    tracker, scene = Tracker(pipeline), film.scene(0)
    without = shoot(
        replace(scene, bodies=[body for body in scene.bodies if not body.part or body.part.name != "wheel"]), CAMERA
    )
    first = {it.track_id: it for it in tracker.step(Frame(bench_photo.image, CAMERA, 0), {})}
    for step, photo in enumerate([without, without, bench_photo, bench_photo], 1):
        sightings = tracker.step(Frame(photo.image, CAMERA, 0.35 * step), {})
        assert_finds_all(sightings, photo.truths)
        for it in sightings:
            if it.name != "wheel":
                assert (
                    rotation_angle(first[it.track_id].camera_from_part[:3, :3].T @ it.camera_from_part[:3, :3]) < 0.04
                )


class Failing:
    def submit(self, *arguments):
        (result := Future()).set_exception(JiglessError("detection is down"))
        return result


def test_tracks_outlast_a_failed_search_and_then_the_failure_shows(pipeline, bench_photo, monkeypatch):
    monkeypatch.setattr(tracker_module, "_IDLE_SECONDS", 1e6)
    tracker = Tracker(pipeline, Failing())
    assert [len(tracker.step(Frame(bench_photo.image, CAMERA, seconds), {})) for seconds in range(3)] == [11] * 3
    with pytest.raises(JiglessError, match="down"):
        tracker.step(Frame(bench_photo.image, CAMERA, 3), {})


def test_a_head_pose_carries_tracks_across_a_jump(pipeline, film, bench_photo):
    tracker, scene = Tracker(pipeline, Stalled()), film.scene(0)
    turned = scene.world_from_camera @ rigid(rotation_about((0, 1, 0), 0.07))
    tracker.step(Frame(bench_photo.image, CAMERA, 0, scene.world_from_camera), {})
    photo = shoot(replace(scene, world_from_camera=turned), CAMERA)
    assert_finds_all(tracker.step(Frame(photo.image, CAMERA, 0.1, turned), {}), photo.truths)


def test_outlines_lie_on_their_parts(film):
    photo = shoot(film.scene(11.4), XR4)
    drawing = primitives([Placement(truth.part, truth.camera_from_part) for truth in photo.truths])
    outlines = [lines for lines in drawing.lines if lines.kind == pb.LINE_KIND_OUTLINE]
    assert [label.text for label in drawing.labels] == [truth.part.name for truth in photo.truths]
    for truth, outline in zip(photo.truths, outlines, strict=True):
        own = (photo.geometry.ids == truth.body_id).astype(np.uint8)
        canvas = np.zeros_like(photo.image)
        draw_primitives(canvas, XR4, pb.Primitives(lines=[outline]))
        drawn = canvas.max(2) > 100
        assert cv2.dilate(own, np.ones((5, 5)))[drawn].mean() > 0.95
        if truth.visible_fraction > 0.95:
            rim = own > cv2.erode(own, np.ones((3, 3)))
            assert cv2.dilate(drawn.astype(np.uint8), np.ones((5, 5)))[rim].mean() > 0.95
