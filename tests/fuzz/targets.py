"""Each target comes with inputs that it reads well, for a fuzzer to start from."""

import contextlib
import gzip
import hashlib
import io
import json
import zipfile

from fleet_agent.gpus import smi
from fleet_agent.host import facts
from fleet_agent.probe.process import mapped_code
from fleet_cli.render.diagnosis.diffs import diff_document, diff_lines
from fleet_cli.render.documents.encoding import document_text
from fleet_cli.render.documents.run import run_document
from fleet_cli.render.results.runs import run_lines
from fleet_cli.reports.markdown import as_markdown
from fleet_cli.reports.runs import run_page
from fleet_coordinator.analysis.facts import cpus
from fleet_coordinator.analysis.facts.gpus import host_gpus
from fleet_coordinator.analysis.facts.libraries import library_name
from fleet_coordinator.catalogue.loading import load_analysed
from fleet_coordinator.diff.inputs import diff_files
from fleet_coordinator.home import Home
from fleet_coordinator.packages.projects.build_system import read_build_system
from fleet_coordinator.packages.projects.sdists import read_sdist
from fleet_coordinator.planning.preview import Preview
from fleet_coordinator.sharing.importing import import_archive
from fleet_coordinator.spec.load import load_spec
from fleet_coordinator.store.store import Store
from fleet_proto.errors import FleetError, as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.evidence_pb2 import HostFacts
from tests.rig import traces
from tests.rig.builds import write_sdist
from tests.rig.paths import ROOT
from tests.rig.projects import PYPROJECT

ARCHIVE = ROOT / "tests" / "data" / "released" / "1" / "run.fleet"
ENVIRONMENTS = ROOT / "tests" / "data" / "environments"


def written(folder, name, data):
    (folder / name).write_bytes(data)
    return folder / name


def spec(data, folder):
    for name in ("bench.py", "train.py", "workload.py"):
        (folder / name).touch()
    written(folder, "requirements.txt", data)
    secrets = Secrets("salt")
    with contextlib.suppress(FleetError):
        list(Preview(load_spec(written(folder, "spec.toml", data), secrets), {}, secrets).cells())


def requirements(data, folder):
    written(folder, "requirements.txt", data)
    with contextlib.suppress(FleetError):
        load_spec(written(folder, "spec.toml", b'command = "true"\nrequirements = "requirements.txt"'), Secrets("salt"))


def sdist(data, folder):
    with contextlib.suppress(FleetError):
        snapshot = read_sdist(written(folder, "given", data), "given", "")
        list(snapshot.contents.read(entry.blob for entry in snapshot.tree.entries))
        read_build_system(snapshot.tree, "given", has_command=False)


def maps(data, folder):
    for path in mapped_code(data.decode(errors="surrogateescape").split("\n")):
        library_name(as_text(path))


def cpuinfo(data, folder):
    for arch in ("x86_64", "aarch64"):
        host = HostFacts(arch=arch, cpuinfo=facts.parse_fields(data.decode(errors="replace")))
        cpus.describe_cpu(host), cpus.telling_features(host), cpus.model_name(host)
    host_gpus(smi.parse(data))


def _diff(data, folder, other):
    for pair in ((other, written(folder, "given", data)), (folder / "given", other)):
        with contextlib.suppress(FleetError):
            found = diff_files(*pair)
            json.loads(document_text(diff_document(found)))
            diff_lines(found, True)


def _kineto(folder):
    step = [*traces.layer(first=("Memcpy HtoD", 9))[:2], traces.Launch("", traces.ALL_REDUCE, 50)]
    return traces.write_kineto(folder / "seed.json", traces.simulate(step, steps=3))


def trace(data, folder):
    _diff(data, folder, folder / "seed.json" if (folder / "seed.json").exists() else _kineto(folder))


def collect_env(data, folder):
    _diff(data, folder, traces.H100 / "collect_env.txt")


def environment(data, folder):
    _diff(data, folder, ENVIRONMENTS / "conda-list.txt")


def _sealed(record):
    """A fuzzer could never find a seal by itself, and anybody else can compute one."""
    with zipfile.ZipFile(ARCHIVE) as old, zipfile.ZipFile(data := io.BytesIO(), "w") as new:
        run = json.loads(old.read("manifest.json"))["runs"][0]
        new.writestr("manifest.json", json.dumps({"format": 1, "runs": [run], "files": []}))
        new.writestr(f"runs/{run}.pb", record)
        new.comment = b"0" * 64
    return data.getvalue()[:-64] + hashlib.sha256(data.getvalue()[:-64]).hexdigest().encode()


def archive(data, folder):
    """What gets in must be fit to be shown."""
    with contextlib.suppress(FleetError), contextlib.closing(Store(Home(folder), in_memory=True)) as store:
        imported = import_archive(store, written(folder, "given", data if data.startswith(b"PK") else _sealed(data)))
        analysed = load_analysed(store, imported.runs[0])
        document_text(run_document(analysed)), run_lines(analysed, True), as_markdown(run_page(analysed, store.home))


def seeds(name, folder):
    if name == "spec":
        return [
            path.read_bytes()
            for path in sorted([*ROOT.glob("examples/*/*.toml"), *ROOT.glob("benchmarks/*/*/spec.toml")])
        ]
    if name == "environment":
        return [path.read_bytes() for path in sorted(ENVIRONMENTS.iterdir())]
    if name == "trace":
        database = traces.write_nsys(folder / "seed.sqlite", traces.simulate(traces.layer(), steps=3)).read_bytes()
        return [_kineto(folder).read_bytes(), gzip.compress(_kineto(folder).read_bytes(), mtime=0), database]
    if name == "sdist":
        with zipfile.ZipFile(folder / "seed.zip", "w") as zipped:
            zipped.writestr(zipfile.ZipInfo("x-1/pyproject.toml"), PYPROJECT)
        packed = write_sdist(folder / "x-1.tar.gz", {"pyproject.toml": PYPROJECT}).read_bytes()
        return [packed, gzip.decompress(packed)[:2048], (folder / "seed.zip").read_bytes()]
    if name == "archive":
        with zipfile.ZipFile(ARCHIVE) as old:
            return [ARCHIVE.read_bytes(), old.read(f"runs/{json.loads(old.read('manifest.json'))['runs'][0]}.pb")]
    arm = b"CPU implementer\t: 0x41\nCPU part\t: 0xd40\nFeatures\t: fp asimd sve bf16\n"
    intel = (
        b"vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 143\nmodel name\t: Xeon\nflags\t\t: avx2 amx_bf16\n"
    )
    return {
        "requirements": [
            b"# pins\nNumPy==1.26.4 \\\n  --hash=sha256:00\n-i https://example.org/s\n"
            b"scipy[a]>=1; os_name=='posix'\nx @ https://e.org/x-1-py3-none-any.whl\n-r other.txt",
            b"-e .[dev]\nx[a] @ git+https://me:pw@e.org/x.git@v1#subdirectory=py\ngit@e.org:x.git\n"
            b"https://e.org/x-1.tar.gz#sha256=00\nfile:.#egg=x\nhost:~/x",
        ],
        "maps": [
            b"7f00-7f10 r-xp 00000000 fe:00 12 /usr/lib/libgomp-a34b3233.so.1 (deleted)\n7f10-7f20 rw-p 0 0:0 0\n"
        ],
        "cpuinfo": [arm, intel, (traces.H100 / "nvidia-smi.xml").read_bytes()],
        "collect_env": [(traces.H100 / "collect_env.txt").read_bytes()],
    }[name]


TARGETS = {
    target.__name__: target
    for target in (spec, requirements, sdist, maps, cpuinfo, trace, collect_env, environment, archive)
}
