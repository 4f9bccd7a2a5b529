import re
from contextlib import ExitStack
from urllib.request import urlopen

from conftest import base_photo, eventually
from jigless_client.client import Client
from jigless_services.cluster import Cluster


def answered(cluster, name):
    text = urlopen(f"http://127.0.0.1:{cluster.metrics_ports[name]}/metrics").read().decode()
    found = re.search(r'jigless_requests_total\{outcome="ok"\} (\S+)', text)
    return float(found[1]) if found else 0


def test_two_of_detection_and_of_pose_share_the_work_and_outlive_each_other(film, tmp_path):
    photo = base_photo(film)
    with Cluster("demo", records=tmp_path / "records.sqlite", replicas=2) as cluster, ExitStack() as stack:
        clients = [stack.enter_context(Client(cluster.ports["gateway"])) for _ in range(4)]
        assert all(client.ask(*photo).parts for client in clients for _ in range(12))
        assert all(answered(cluster, name) >= 10 for name in ("detection", "detection-2", "pose", "pose-2"))
        for name in ("detection", "pose-2"):
            cluster.processes[name].kill()
        for client in clients:
            eventually(lambda client=client: client.ask(*photo).parts)
