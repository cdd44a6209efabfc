"""The constants and rules of the protocol that the .proto files cannot express."""

from __future__ import annotations

from fleet_proto.schema.agent_pb2 import Event, File

VERSION = 1

# Within a version the protocol only grows, and an agent lists the features that it supports.
CAPABILITIES = (
    "files",
    "environments",
    "rounds",
    "process-map",
    "op-trace",
    "setup",
    "inherit",
    "collect",
    "stacks",
    "swaps",
    "overlays",
    "programs",
    "gpus",
    "alternation",
    "builds",
    "conda",
    "groups",
    "suites",
    "servers",
    "load-clients",
)

# The key of the gRPC trailer that carries a failed call's Problem.
PROBLEM_KEY = "fleet-problem-bin"
CHUNK_BYTES = 512 * 1024
# Receiving anything larger would disturb a measurement, so such a transfer waits for the machine's lock.
LARGE_FILE_BYTES = 8 * 1024 * 1024
MAX_MESSAGE_BYTES = 64 * 1024 * 1024

CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # With bandwidth probing on, gRPC grows its window until a whole large wheel is buffered in memory.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * 1024 * 1024),
)

# A coordinator pings at least this often, so a bridge can treat a much longer silence as a broken link.
PING_SECONDS = 20

# A profiler samples or traces a workload for at most this long, even if one call takes longer.
LONGEST_SAMPLING_SECONDS = 60

# Stands for a library's path in a sample that shows only that the Python interpreter was running.
INTERPRETER = "python"

# Stands for the vector width of an Arm SVE instruction, which does not encode one.
SCALABLE_VECTOR_BITS = 2048

# What each member of a group is told.
GROUP_VARIABLES = ("NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# The name of the annotation that marks each call of a workload in a kernel trace.
CALL_MARK = "fleet call"


def returned_files(event: Event) -> list[File]:
    """Lists the files that a job returns with this event: those in any File field of the event's body."""
    body = event.WhichOneof("body")
    files: list[File] = []
    for field, value in getattr(event, body).ListFields() if body else ():
        if field.message_type is File.DESCRIPTOR:
            files += [value] if isinstance(value, File) else value
    return files


# The `process` of a hotspot in a trial with a server.
SERVER, CLIENT = "server", "client"
