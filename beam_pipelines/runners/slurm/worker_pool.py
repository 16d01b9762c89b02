"""Starts the Python workers that a node's TaskManager asks for.

Beam's own pool gives its workers a pipe for stdout that nobody reads, so a function that prints would hang.
"""

import concurrent.futures
import os
import subprocess
import sys
from typing import Any

import grpc
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc

from .. import worker
from .node import RUN_MODULE


class _Pool(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):
    def __init__(self) -> None:
        self._workers: dict[str, subprocess.Popen[bytes]] = {}

    def StartWorker(self, request: Any, context: Any) -> Any:
        variables = {
            "WORKER_ID": request.worker_id,
            "CONTROL_API_SERVICE_DESCRIPTOR": str(request.control_endpoint),
            "LOGGING_API_SERVICE_DESCRIPTOR": str(request.logging_endpoint),
            "OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "1"),
        }
        command = [*RUN_MODULE, worker.__name__, str(os.getpid())]
        self._workers[request.worker_id] = subprocess.Popen(command, env=os.environ | variables)
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(self, request: Any, context: Any) -> Any:
        if process := self._workers.pop(request.worker_id, None):
            process.kill()
            process.wait()
        return beam_fn_api_pb2.StopWorkerResponse()


def main(address: str) -> None:
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))  # a worker ends with the thread that started it
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(_Pool(), server)
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(sys.argv[1])
