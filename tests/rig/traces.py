"""Traces of a simulated GPU, in each format that fleet reads."""

import json
import random
import sqlite3
from dataclasses import dataclass

from tests.rig.paths import DATA

H100 = DATA / "h100"
CUBLAS = "ampere_fp16_s16816gemm_fp16_256x128_ldg8_f2f_stages_64x3_tn"
CUTLASS = "void cutlass::Kernel<cutlass_80_tensorop_f16_s16816gemm_relu_f16_64x64_32x6_tn_align8>(Params)"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<c10::Half>, Array<char*, 3> >(int)"
SOFTMAX = "void (anonymous namespace)::softmax_warp_forward<c10::Half, c10::Half, float, 10, false, false>(c10::Half*)"
FLASH = "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<128, cutlass::half_t> >(Flash_fwd_params)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f16_RING_LL(ncclDevComm*)"


@dataclass
class Launch:
    op: str
    kernel: str
    micros: float
    shapes: tuple = ((1024, 1024), (1024, 1024))
    dtype: str = "c10::Half"
    # What the host spends before it, and a call of CUDA's with its length that it makes first.
    host: float = 5
    first: tuple | None = None


def layer(gemm=CUBLAS, micros=300, **options):
    return [
        Launch("aten::mm", gemm, micros, **options),
        Launch("aten::_softmax", SOFTMAX, 50, **options),
        Launch("aten::addmm", gemm, micros, ((1024, 4096), (4096, 1024)), **options),
        Launch("aten::add", ADD, 20, **options),
    ]


def simulate(step, steps=6, marks=True, seed=0):
    """Rows of a category, a name, a start, a length and arguments. Launches queue, and each step ends with a wait."""
    rows, host, gpu, noise = [], 1000.0, 0.0, random.Random(seed)

    def call(name, length):
        nonlocal host
        rows.append(("cuda_runtime", name, host, length, {"correlation": len(rows)}))
        host += length
        return rows[-1][4] | {"device": 0}

    for number in range(steps):
        began = host
        for launch in step:
            start = host
            host += launch.host * noise.uniform(0.98, 1.02)
            name, length = launch.first or ("", 0)
            if "Synchronize" in name:
                call(name, max(0, gpu - host) + 5)
                host += length
            elif name.startswith("Memcpy"):
                tie = call("cudaMemcpyAsync", 5)
                rows.append(("gpu_memcpy", name, max(gpu, host), length, tie))
                gpu = max(gpu, host) + length
            elif name:
                call(name, length)
            tie, length = call("cudaLaunchKernel", 4), launch.micros * noise.uniform(0.99, 1.01)
            rows.append(("kernel", launch.kernel, max(gpu, host + 3), length, tie))
            gpu, host = max(gpu, host + 3) + length, host + 1
            inputs = {"Input Dims": launch.shapes, "Input type": [launch.dtype] * len(launch.shapes)}
            if launch.op:
                rows.append(("cpu_op", launch.op, start, host - start, inputs))
        call("cudaDeviceSynchronize", max(0, gpu - host) + 5)
        if marks:
            rows.append(("user_annotation", f"ProfilerStep#{number}", began, host - began, {}))
    return rows


def write_kineto(path, rows, gpu="NVIDIA A100-SXM4-40GB", rank=None, year=2025, **facts):
    old = {"cpu_op": "Operator", "user_annotation": "Operator", "cuda_runtime": "Runtime", "kernel": "Kernel"}
    events = []
    for category, name, start, length, given in rows:
        event = {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": 9,
            "tid": 9,
            "ts": start,
            "dur": length,
            "args": given,
        }
        if year == 2021:
            given = {key.replace("Dims", "dims"): value for key, value in given.items()}
            event |= {
                "cat": old.get(category, "Memcpy"),
                "tid": "stream 7" if "device" in given else "9",
                "args": given,
            }
        events.append(event)
    head = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": gpu}], **facts}
    head |= {} if rank is None else {"distributedInfo": {"rank": rank}}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(head | {"traceEvents": events}, indent=1))
    return path


def write_nsys(path, *processes):
    """Without ops, as when a job emits no NVTX."""
    database, strings = sqlite3.connect(path), {"HF_TOKEN=hunter22": 0}
    database.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)")
    columns = "start INT, end INT, correlationId INT"
    database.execute(
        f"CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL ({columns}, demangledName INT, globalPid INT, deviceId INT)"
    )
    database.execute(f"CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME ({columns}, nameId INT, globalTid INT)")
    database.execute(f"CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE ({columns}, globalPid INT, deviceId INT)")
    database.execute("CREATE TABLE NVTX_EVENTS (start INT, end INT, text TEXT, globalTid INT)")
    for row in (row for rows in processes for row in rows):
        strings.setdefault(row[1], len(strings))
    database.executemany("INSERT INTO StringIds VALUES (?, ?)", [(key, text) for text, key in strings.items()])
    for pid, rows in enumerate(processes, 100):
        for category, name, start, length, given in rows:
            values = round(start * 1e3), round((start + length) * 1e3), given.get("correlation"), strings[name]
            if name == "graph":
                database.execute(
                    "INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (?, ?, ?, ?, 0)", [*values[:3], pid << 24]
                )
            elif category == "nvtx":
                database.execute("INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, ?)", [*values[:2], name, (pid << 24) + 1])
            elif category == "kernel":
                database.execute(
                    "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, ?, ?, 0)", [*values, pid << 24]
                )
            elif category == "cuda_runtime":
                database.execute(
                    "INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, ?, ?, ?)", [*values, (pid << 24) + 1]
                )
    database.commit()
    database.close()
    return path
