"""Reads the kernel traces that a run's cells recorded, so that the analysis need not open any file."""

from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.traces.files import read_files


def read_gpu_traces(evidence: RunEvidence, files: Path) -> None:
    """Set `gpu_trace` or `gpu_trace_problem` on each traced cell. `files` is the store's folder of files by hash."""
    for cell in evidence.cells:
        if cell.kernels and cell.kernels.files:
            try:
                cell.gpu_trace = read_files([(files / file.sha256, file.path) for file in cell.kernels.files])
            except InputError as error:
                cell.gpu_trace_problem = error.message
            except OSError:
                cell.gpu_trace_problem = "its file is not in the store"
