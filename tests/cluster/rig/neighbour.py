"""Run by another user on a node of the test cluster: which of the owner's ports are open there, and do they answer?"""

import contextlib
import json
import pwd
import socket
import sys
from pathlib import Path

_LISTENING, _CHALLENGE_BYTES = "0A", 32
_REQUEST = b"GET /v1/overview HTTP/1.0\r\n\r\n"


def ports_of(user):
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    owned = [row for row in rows if row[3] == _LISTENING and int(row[7]) == pwd.getpwnam(user).pw_uid]
    return [int(row[1].partition(":")[2], 16) for row in owned]


def answer(port, request):
    received = b""
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 3) as connection:
        connection.sendall(request)
        while more := connection.recv(1000):
            received += more
    return received


if __name__ == "__main__":
    ports = ports_of(sys.argv[1])
    # As a caller of Flink would ask, and as a node would, but with a proof that is guessed.
    requests = [_REQUEST * 2, *(wanted.to_bytes(4) + bytes(32) + _REQUEST for wanted in (8081, 6123, 10_000, 10_002))]
    longest = {port: max(len(answer(port, request)) for request in requests) for port in ports}
    let_in = [port for port in ports if longest[port] > _CHALLENGE_BYTES]
    print(json.dumps({"gates": list(longest.values()).count(_CHALLENGE_BYTES), "let_in": let_in}))
