#!/bin/sh
# Regenerates the code beside the .proto files. Needs uv on PATH, and Python 3.11 or 3.12 for the old generator.
set -eu
cd "$(dirname "$0")"

# Newer generators add version checks that the grpcio and protobuf of Python 3.7 fail.
uv run --quiet --no-project --isolated --with grpcio-tools==1.62.3 --with 'setuptools<80' \
    python -m grpc_tools.protoc -I. --python_out=. fleet_proto/schema/*.proto
uv run --quiet --no-project --isolated --with grpcio-tools==1.62.3 --with 'setuptools<80' \
    python -m grpc_tools.protoc -I. --grpc_python_out=. fleet_proto/schema/agent.proto

# The stubs never run, so they can come from a generator that types grpc.aio correctly.
uv run --quiet --no-project --isolated --with grpcio-tools==1.76.0 --with mypy-protobuf==5.1.0 sh -c '
    python -m grpc_tools.protoc -I. --mypy_out=quiet:. fleet_proto/schema/*.proto &&
    python -m grpc_tools.protoc -I. --mypy_grpc_out=quiet:. fleet_proto/schema/agent.proto'
