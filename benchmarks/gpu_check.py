"""Checks on a real GPU that fleet finds and proves two known causes, and that its timing agrees with CUDA events.

    python -m benchmarks.gpu_check PYTHON

PYTHON is an interpreter that has a CUDA build of torch. The GPU must be an Ampere or later, for TF32.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import Targets
from fleet_coordinator import models
from tests.rig.fleet import Fleet, cell, stop_agents

PARAMS = {"device": "cuda", "hidden_size": 2048, "sequence_length": 1024, "batch_size": 4, "vocab_size": 50304}
EVENTS = """
import json, statistics, sys, torch
sys.path.insert(0, sys.argv[1])
from models.gpt_block import build
step, seconds = build(**json.loads(sys.argv[2])), []
for _ in range(60):
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    began.record(), step(), ended.record(), torch.cuda.synchronize()
    seconds.append(began.elapsed_time(ended) / 1e3)
print(statistics.median(seconds[10:]))
"""


def explained(fleet, python, variants):
    params = "".join(f"params.{key} = {json.dumps(value)}\n" for key, value in PARAMS.items())
    return fleet.run(
        f'model = "gpt_block"\npython = {json.dumps(python)}\ninherit = true\n{params}{variants}', "--explain"
    )


def proof(document, cause, words):
    comparison = document["comparisons"][0]
    finding = next(iter(comparison["findings"]), {"summary": "no finding", "status": ""})
    causes = [each["name"] for each in comparison["causes"]]
    is_met = words in finding["summary"] and finding["status"] == "confirmed" and causes == [cause]
    return is_met, f"{finding['summary']} ({finding['status']}); the causes are {causes}, of [{cause!r}]"


def main():
    python = shutil.which(sys.argv[1]) or sys.exit(f"no such interpreter: {sys.argv[1]}")
    if subprocess.run([python, "-c", "import torch; torch.cuda.init()"], capture_output=True).returncode:
        sys.exit(f"{python} has no torch that reaches a GPU; name another with TORCH_PYTHON")
    with tempfile.TemporaryDirectory() as name:
        fleet = Fleet(Path(name))
        try:
            odd = explained(fleet, python, "[variants.padded]\n[variants.odd]\nparams.vocab_size = 50257")
            allowed = 'params.dtype = "float32"\nenv.TORCH_ALLOW_TF32_CUBLAS_OVERRIDE = 1\n'
            off = explained(fleet, python, f"{allowed}[variants.on]\n[variants.off]\nenv.NVIDIA_TF32_OVERRIDE = 0")
        finally:
            stop_agents(Path(name))
        shutil.copytree(Path(models.__file__).parent, f"{name}/models")
        Path(name, "models", "__init__.py").write_text("")
        events = float(subprocess.check_output([python, "-c", EVENTS, name, json.dumps(PARAMS)]))
    error = cell(odd, "padded")["seconds"] / events - 1
    with Targets() as targets:
        targets.check(*proof(odd, "vocab_size", "50257"))
        targets.check(*proof(off, "NVIDIA_TF32_OVERRIDE", "tensor cores"))
        targets.check(abs(error) <= 0.03, f"a step is {error:+.1%} from CUDA events' {events * 1e3:.2f} ms, of 3%")


if __name__ == "__main__":
    main()
