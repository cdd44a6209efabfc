"""The wire and storage schema, and the few rules that both ends of the wire share. Runs on Python 3.7."""

import os

# gRPC reads these once, on import. Its fork handlers crash children that only exec, and its own log is noise on stderr.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
