"""`fleet show --save`: writes the files that a run's trials returned into a folder."""

import gzip
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.traces.files import read_recording
from fleet_coordinator.wording.names import contrasted


def _safe_name(name: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", name).strip(".")[:100] or "_"


def save_files(cells: list[CellEvidence], files: Path, folder: Path) -> list[Path]:
    """Writes a folder for each cell, with its kernel traces (ready for `fleet diff`) and its `collected/` files."""
    names = [_safe_name(name) for name in contrasted(cell.cell for cell in cells)]
    saved: list[Path] = []
    for name, cell in zip(names, cells, strict=True):
        target = folder / (name if names.count(name) == 1 else f"{name}-{cell.cell.id[:8]}")
        try:
            saved += _save(cell, files, target)
        except OSError as error:
            message = f"cannot write {error.filename or folder}: {error.strerror}"
            raise InputError(message, "save to another folder") from None
    return saved


def _save(cell: CellEvidence, files: Path, folder: Path) -> Iterator[Path]:
    traces = list(cell.kernels.files) if cell.kernels else []
    for file in (file for file in cell.files if (files / file.sha256).exists()):
        parts = [part for part in file.path.replace("\0", "").split("/") if part not in ("", ".", "..")] or ["_"]
        source, target = files / file.sha256, folder.joinpath(*[] if file in traces else ["collected"], *parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        if file in traces and file.path.endswith(".sqlite.gz"):
            from fleet_coordinator.traces.formats import perfetto

            target = target.with_name("trace.json.gz")
            recording = read_recording(source, file.path)
            with gzip.open(target, "wt", compresslevel=3) as text:
                perfetto.write(recording, text)
        else:
            shutil.copyfile(source, target)
        yield target
