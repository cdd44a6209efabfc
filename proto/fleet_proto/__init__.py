"""The wire and storage schema, and the few rules that both ends of the wire share. Runs on Python 3.7."""

import os

# gRPC reads these on import. Its fork handlers can crash a subprocess before its exec, and its log is noise on stderr.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
