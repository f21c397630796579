"""Installs environments from conda-forge into the cache, with no conda on the machine."""

import asyncio
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import rattler

from localcluster.cache import Progress, cache_dir, cached, folder_for
from localcluster.errors import Unavailable

CONTAINER_GLIBC = "2.34"
"""The C library in workload images, whichever the host has."""

WHEEL = "pypi:"
"""Marks a package to install from PyPI, with its dependencies, instead of from conda-forge."""


@dataclass(frozen=True)
class Environment:
    """A set of packages that are installed together."""

    name: str
    packages: tuple[str, ...]
    mount_point: str | None = None
    """Where containers see it, or None if its programs run on the host."""
    replaced_files: Mapping[str, str] = field(default_factory=dict)
    """New contents for files that the packages ship, by relative path."""
    precompile: tuple[str, ...] = ()
    """Python modules to import once, for their bytecode.

    What packages ship is stale or missing, and a pod cannot write to the environment, so each
    would otherwise spend most of its time compiling.
    """

    @property
    def wheels(self) -> list[str]:
        """What pip installs."""
        return [each.removeprefix(WHEEL) for each in self.packages if each.startswith(WHEEL)]

    @property
    def conda_packages(self) -> list[str]:
        """What conda-forge provides."""
        packages = [each for each in self.packages if not each.startswith(WHEEL)]
        return [*packages, "pip"] if self.wheels else packages


def folder_of(environment: Environment) -> Path:
    """Where it is or will be installed."""
    return folder_for(environment.name, environment)


def install(environment: Environment, progress: Progress) -> Path:
    """Return the environment's folder, installing it on first use."""

    def build(folder: Path) -> None:
        progress(environment.name, 0, None)
        # The callbacks it leaves out do nothing by default, which mypy takes for abstract.
        reporter = _Reporter(environment.name, progress)  # type: ignore[abstract]
        try:
            asyncio.run(_solve_and_link(environment, folder, reporter))
        except Exception as error:  # rattler's errors have no common base.
            wanted = ", ".join(environment.conda_packages)
            raise Unavailable(f"cannot install {wanted} from conda-forge: {error}") from error
        if environment.wheels:
            install_wheels(folder, environment.wheels)
            if environment.mount_point:
                relocate_scripts(folder, environment.mount_point)
        for name, content in environment.replaced_files.items():
            (folder / name).unlink()  # It may be a hard link into the download cache.
            (folder / name).write_text(content)
        if environment.precompile:  # Only for speed, so a failure does not matter.
            program = f"import {', '.join(environment.precompile)}"
            subprocess.run([str(folder / "bin/python"), "-I", "-c", program], capture_output=True)
        progress(environment.name, reporter.steps, reporter.steps)

    return cached(environment.name, environment, build)


def install_wheels(folder: Path, wheels: Sequence[str]) -> None:
    """Install from PyPI with the pip of the environment in `folder`. Nothing is built."""
    pip = [str(folder / "bin/python"), "-I", "-m", "pip"]
    command = [*pip, "install", "--only-binary=:all:", "--no-cache-dir", *wheels]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise Unavailable(f"cannot install {', '.join(wheels)} from PyPI: {result.stderr.strip()}")


def relocate_scripts(folder: Path, mount_point: str) -> None:
    """Make the commands that pip installed run in containers, which lack the host's `folder`."""
    on_host, in_container = (f"{root}/bin/python".encode() for root in (folder, mount_point))
    for path in (folder / "bin").iterdir():
        if path.is_file() and not path.is_symlink():
            content = path.read_bytes()
            if content.startswith(b"#!") and on_host in content:
                path.write_bytes(content.replace(on_host, in_container))


async def _solve_and_link(environment: Environment, folder: Path, reporter: "_Reporter") -> None:
    downloads = cache_dir() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        environment.conda_packages,
        gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
        virtual_packages=_system_of(environment),
    )
    await rattler.install(
        records,
        folder,
        cache_dir=downloads / "packages",
        alternative_target_prefix=environment.mount_point,
        reporter=reporter,
    )


def _system_of(environment: Environment) -> list[rattler.VirtualPackage]:
    overrides = rattler.VirtualPackageOverrides()
    if environment.mount_point:
        overrides.libc = rattler.Override.string(CONTAINER_GLIBC)
        overrides.cuda = rattler.Override.string("")  # Pods get no GPU: skip gigabytes of CUDA.
    return rattler.VirtualPackage.detect(overrides)


class _Reporter(rattler.InstallerReporter):
    def __init__(self, name: str, progress: Progress) -> None:
        self._name = name
        self.steps = 1  # One per package, and one for what follows.
        self._progress = progress
        self._linked: set[int] = set()

    def on_transaction_start(self, total_operations: int) -> None:
        self.steps += total_operations

    def on_transaction_operation_complete(self, operation: int) -> None:
        self._linked.add(operation)
        self._progress(self._name, len(self._linked), self.steps)
