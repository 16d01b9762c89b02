"""Beam's own job service and worker pool, on loopback: python job_service.py JOB_PORT POOL_PORT BOOT_LOADER"""

import sys
import threading

import grpc
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.worker import worker_pool_main


def loopback_server(*args, make_server=grpc.server, **kwargs):
    server = make_server(*args, **kwargs)
    bind = server.add_insecure_port
    server.add_insecure_port = lambda address: bind(f"localhost:{address.rpartition(':')[2]}")
    return server


if __name__ == "__main__":
    grpc.server = loopback_server
    pool = worker_pool_main.BeamFnExternalWorkerPoolServicer.start(
        port=int(sys.argv[2]), use_process=True, container_executable=sys.argv[3]
    )
    service = local_job_service.LocalJobServicer()
    service.start_grpc_server(int(sys.argv[1]))
    threading.Event().wait()
