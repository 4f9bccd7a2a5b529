"""The four services as local processes."""

import logging
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from jigless.errors import JiglessError
from jigless.pairing import LOOPBACK
from jigless_services.probe import is_serving

log = logging.getLogger(__name__)
SERVICES = ("gateway", "detection", "pose", "overlay")
JIGLESS = (sys.executable, "-P", "-m", "jigless")
_STOP_SECONDS = 10


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


class Cluster:
    """Healthy on entry, and gone on exit. Ports that are not given are any free ones."""

    def __init__(
        self,
        workspace: str,
        host: str = LOOPBACK,
        port: int = 0,
        metrics_port: int = 0,
        console_port: int = 0,
        records: Path | None = None,
    ) -> None:
        self._workspace, self._host, self._records = workspace, host, records
        spare = free_ports(2 * len(SERVICES) + 1)
        self.console_port = console_port or spare[-1]
        self.ports = dict(zip(SERVICES, [port or spare[0], *spare[1:4]], strict=True))
        self.metrics_ports = {
            name: metrics_port + n if metrics_port else spare[4 + n] for n, name in enumerate(SERVICES)
        }
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        if is_serving(self.ports["gateway"]):
            raise JiglessError(f"a service is already running on port {self.ports['gateway']}")
        with ExitStack() as undo:
            undo.push(self)
            for name in SERVICES:
                self._start(name)
            while not is_serving(self.ports["gateway"]):
                if ended := self._ended():
                    raise JiglessError(f"the {ended[0]} service could not start")
                time.sleep(0.1)
            undo.pop_all()
        return self

    def __exit__(self, *raised: object) -> None:
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            try:
                process.communicate(timeout=_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def restart_ended(self) -> None:
        for name in self._ended():
            log.warning("the %s service ended with status %s; starting it again", name, self.processes[name].returncode)
            self.processes[name].communicate()
            self._start(name)

    def _ended(self) -> list[str]:
        return [name for name, process in self.processes.items() if process.poll() is not None]

    def _start(self, name: str) -> None:
        options = [f"--port={self.ports[name]}", f"--metrics-port={self.metrics_ports[name]}", "--attached"]
        options += [f"--peer={peer}={LOOPBACK}:{port}" for peer, port in self.ports.items()]
        options.append(f"--host={self._host if name == 'gateway' else LOOPBACK}")
        options += [f"--console-port={self.console_port}", *([f"--records={self._records}"] if self._records else [])]
        command = [*JIGLESS, "service", *options, "--", name, self._workspace]
        self.processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
