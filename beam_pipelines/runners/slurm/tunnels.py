"""Joins the private networks of a job's nodes, so that each node finds the others' Flink ports on its own loopback.

Each node has one port that others can reach, its gate. A caller gets through by proving that it has the job's secret.
What follows is not encrypted.
"""

import contextlib
import hmac
import secrets
import socket
import threading
from collections.abc import Callable, Collection, Sequence

LOOPBACK = "127.0.0.1"
_PROOF_BYTES, _NUMBER_BYTES = 32, 4
_SECONDS_TO_CONNECT = 30


def in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def place_calls(line: socket.socket, gates: Sequence[tuple[str, int]]) -> None:
    """Runs outside the private network, which has no route out. Connects to each gate that is asked for on the line."""
    while asked := line.recv(_NUMBER_BYTES):
        try:
            with socket.create_connection(gates[int.from_bytes(asked)], _SECONDS_TO_CONNECT) as call:
                socket.send_fds(line, [b"+"], [call.fileno()])
        except OSError as error:
            line.send(str(error).encode())


class Tunnels:
    """Runs inside the private network. A socket that was opened outside, such as the gate, still belongs there."""

    def __init__(self, secret: str, line: socket.socket) -> None:
        self._secret, self._line, self._line_lock = secret.encode(), line, threading.Lock()

    def let_in(self, gate: socket.socket, ports: Collection[int]) -> None:
        def admit(caller: socket.socket) -> socket.socket:
            caller.sendall(challenge := secrets.token_bytes(_PROOF_BYTES))
            port, proof = _receive(caller, _NUMBER_BYTES), _receive(caller, _PROOF_BYTES)
            if not hmac.compare_digest(proof, self._proof(challenge, port)) or int.from_bytes(port) not in ports:
                raise PermissionError
            return socket.create_connection((LOOPBACK, int.from_bytes(port)))

        in_background(_serve, gate, admit)

    def lead_out(self, port: int, rank: int) -> None:
        in_background(_serve, socket.create_server((LOOPBACK, port)), lambda _caller: self.call(rank, port))

    def call(self, rank: int, port: int) -> socket.socket:
        gate, wanted = self.connect_to_gate(rank), port.to_bytes(_NUMBER_BYTES)
        gate.sendall(wanted + self._proof(_receive(gate, _PROOF_BYTES), wanted))
        return gate

    def connect_to_gate(self, rank: int) -> socket.socket:
        with self._line_lock:
            self._line.send(rank.to_bytes(_NUMBER_BYTES))
            answer, descriptors, _, _ = socket.recv_fds(self._line, 1000, 1)
        if not descriptors:
            raise ConnectionError(answer.decode())
        (gate := socket.socket(fileno=descriptors[0])).settimeout(_SECONDS_TO_CONNECT)
        return gate

    def _proof(self, challenge: bytes, port: bytes) -> bytes:
        return hmac.digest(self._secret, challenge + port, "sha256")


def _receive(connection: socket.socket, size: int) -> bytes:
    received = b""
    while len(received) < size:
        if not (more := connection.recv(size - len(received))):
            raise ConnectionResetError
        received += more
    return received


def _serve(listener: socket.socket, other_end: Callable[[socket.socket], socket.socket]) -> None:
    while True:
        with contextlib.suppress(OSError):
            in_background(_join, listener.accept()[0], other_end)


def _join(near: socket.socket, other_end: Callable[[socket.socket], socket.socket]) -> None:
    near.settimeout(_SECONDS_TO_CONNECT)
    with contextlib.suppress(OSError), near, other_end(near) as far:
        for end in (near, far):
            end.settimeout(None)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        (back := threading.Thread(target=_carry, args=[far, near], daemon=True)).start()
        _carry(near, far)
        back.join()


def _carry(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
