import os
import subprocess
import time
from functools import cache

import numpy as np
import pytest
from jigless_services.cluster import JIGLESS, Cluster

from jigless.camera import Camera
from jigless.geometry import look_at, rigid
from jigless.pairing import Pairing
from jigless.rendering.film import CAMERA, Film
from jigless.rendering.simulated_camera import add_sensor_noise, photograph
from jigless.workspace import Workspace


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Tests never touch the user's credentials or caches."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["XDG_CACHE_HOME"] = os.environ.get("JIGLESS_TEST_CACHE") or str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def kit():
    return Workspace.open("demo")


@pytest.fixture(scope="session")
def parts(kit):
    return {part.name: part for part in kit.parts}


@pytest.fixture(scope="session")
def film(kit):
    return Film(kit)


@pytest.fixture(scope="session")
def bench_photo(film):
    """All eleven parts, loose."""
    return shoot(film.scene(0), CAMERA)


@pytest.fixture(scope="session")
def pipeline(kit, own_folders):
    from jigless.pipeline import Pipeline

    return Pipeline(kit)


@pytest.fixture(scope="session")
def cluster(own_folders):
    with Cluster("demo") as running:
        yield running


@pytest.fixture
def pairing(cluster):
    return Pairing.local(cluster.ports["gateway"])


def eventually(check, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def shoot(scene, camera):
    photo = photograph(scene, camera)
    photo.image[:] = add_sensor_noise(photo.image, np.random.default_rng(0))
    return photo


def jigless(*arguments, ok=True, **options):
    done = subprocess.run([*JIGLESS, *map(str, arguments)], capture_output=True, text=True, **options)
    assert (done.returncode == 0) == ok and "Traceback" not in done.stderr, done.stderr
    return done


def errors_of(sightings, truths):
    """Degrees and millimetres from each truth to the nearest report of its part."""
    rows = []
    for truth in truths:
        own = [it.camera_from_part for it in sightings if it.part_id == truth.part.id]
        errors = [truth.part.pose_error(pose, truth.camera_from_part) for pose in own]
        rows.append(min(errors, key=lambda error: error[1], default=(np.inf, np.inf)))
    return np.array(rows) * (180 / np.pi, 1000)


def assert_finds_all(sightings, truths, degrees=3, millimetres=6):
    assert len(sightings) == len(truths)
    assert (errors_of(sightings, truths) < (degrees, millimetres)).all(), errors_of(sightings, truths).round(1)


@cache
def base_photo(film):
    """The base alone, from near by."""
    camera, away = Camera.centred(352, 288, 600), rigid(None, (5, 0, 0))
    scene = film.staged([film.ends[0], *[away] * (len(film.ends) - 1)], look_at((0.05, -0.22, 0.24), (0, 0, 0)))
    return shoot(scene, camera).image, camera
