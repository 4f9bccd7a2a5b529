"""Asks a service on this machine for its health. `python -m jigless_services.probe PORT` is the containers' check."""

import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from jigless.pairing import LOOPBACK, Pairing, local_pairing_path


def is_serving(port: int) -> bool:
    is_gateway = local_pairing_path(port).exists()
    with (Pairing.local(port) if is_gateway else Pairing(1, f"{LOOPBACK}:{port}", "")).channel() as channel:
        try:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=3)
        except grpc.RpcError:
            return False
    return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)


if __name__ == "__main__":
    sys.exit(not is_serving(int(sys.argv[1])))
