"""What a lock says about its conda packages: which hold Python projects, which only follow others, and their specs."""

from collections.abc import Collection, Iterable, Mapping

from fleet_proto.conda_names import LOOSE_FILES, SUFFIX, build_pattern, dependency_name, main_project
from fleet_proto.schema.records_pb2 import Cell, Package

# conda-forge chooses every package's BLAS by the build of this one. Its builds are named as fleet names the BLASes.
BLAS_SWITCH = "libblas"
BLAS_BUILDS = ("openblas", "mkl", "blis", "netlib")
BLAS_INTERFACES = (BLAS_SWITCH, "libcblas", "liblapack", "liblapacke")
# These packages move with the interpreter.
OF_PYTHON = ("python", "python_abi")


def is_conda(package: Package) -> bool:
    return package.HasField("conda")


def is_native(package: Package) -> bool:
    """Whether this is a conda package without a Python project, such as a library or the interpreter."""
    return is_conda(package) and not main_project(package.conda)


def comes_with_python(package: Package) -> bool:
    """Whether the package belongs to an existing environment or to conda, and is no wheel that fleet installs."""
    return package.inherited or is_conda(package)


def provided(packages: Iterable[Package]) -> dict[str, str]:
    """Returns the versions of the Python projects that these packages install."""
    versions: dict[str, str] = {}
    for package in (each for each in packages if each.name != LOOSE_FILES):
        versions |= package.conda.projects if is_conda(package) else {package.name: package.version}
    return versions


def build_of(package: Package) -> str:
    """Returns a hash of the package's files, as far as those are known."""
    return package.installation.contents or package.wheel.sha256


def is_same_build(first: Package, second: Package, is_same_platform: bool) -> bool:
    """Compares two conda packages. On another platform, or for another Python, only the flavour can be the same."""
    builds = [each.conda.build if is_same_platform else build_pattern(each.conda.build) for each in (first, second)]
    is_comparable = is_same_platform and first.inherited == second.inherited
    is_repacked = first.wheel.path != second.wheel.path
    has_same_files = not is_comparable or is_repacked or build_of(first) == build_of(second)
    return (first.conda.version, builds[0]) == (second.conda.version, builds[1]) and has_same_files


def paired(first: Cell, second: Cell) -> tuple[dict[str, Package], dict[str, Package]]:
    """Returns both cells' packages, under names that never pair a Python project with a library of the same name."""
    projects = {each.name for cell in (first, second) for each in cell.lock.packages if not is_native(each)}

    def name(package: Package) -> str:
        own = package.conda.name
        return package.name if not is_native(package) else own + SUFFIX if own in projects else own

    return {name(each): each for each in first.lock.packages}, {name(each): each for each in second.lock.packages}


def dependencies(roots: Iterable[Package], among: Iterable[Package]) -> list[Package]:
    """Returns the conda packages that the roots need, directly or through others of those packages."""
    left, found = {each.conda.name: each for each in among if is_conda(each)}, list(roots)
    start = len(found)
    for package in found:
        found += [left.pop(name) for name in map(dependency_name, package.conda.depends) if name in left]
    return found[start:]


def depended_on(packages: Iterable[Package]) -> set[str]:
    return {dependency_name(spec) for package in packages for spec in package.conda.depends}


def followers(own: Mapping[str, Package], other: Collection[str]) -> dict[str, Package]:
    """Returns the libraries that only one side has, and only as dependencies. They move with whatever needs them."""
    needed = depended_on(own.values()) - {"python"}
    return {
        name: each for name, each in own.items() if is_native(each) and name not in other and each.conda.name in needed
    }


def spec_for(wanted: Package, had: Package | None) -> str:
    """Returns the loosest spec that turns `had` into `wanted`, as a user would write it."""
    conda, pattern = wanted.conda, build_pattern(wanted.conda.build)
    if had is None or not is_conda(had):
        return f"{conda.name}=={conda.version}"
    if pattern != build_pattern(had.conda.build) and pattern != "*":
        is_same = conda.name == BLAS_SWITCH or conda.version == had.conda.version
        return f"{conda.name}={'*' if is_same else conda.version}={pattern}"
    return exact_spec(wanted) if conda.version == had.conda.version else f"{conda.name}=={conda.version}"


def exact_spec(package: Package) -> str:
    return f"{package.conda.name}={package.conda.version}={package.conda.build}"


def conda_label(package: Package) -> str:
    """Returns the version and build, with conda's name for the package if that is not its project's."""
    conda = package.conda
    name = "" if package.name.removesuffix(SUFFIX) == conda.name else f"{conda.name} "
    return f"{package.version} (conda {name}{conda.build})"
