"""Installs environments from conda-forge into the cache, with no conda on the machine."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

import rattler

from localcluster.cache import Progress, cache_dir, cached
from localcluster.errors import Unavailable

CONTAINER_GLIBC = "2.34"
"""The C library in workload images, whichever the host has."""


@dataclass(frozen=True)
class Environment:
    """A set of packages that are installed together."""

    name: str
    packages: tuple[str, ...]
    mount_point: str | None = None
    """Where containers see it, or None if its programs run on the host."""


def install(environment: Environment, progress: Progress) -> Path:
    """Return the environment's folder, installing it on first use."""

    def build(folder: Path) -> None:
        progress(environment.name, 0, None)
        try:
            asyncio.run(_solve_and_link(environment, folder, progress))
        except Exception as error:  # rattler's errors have no common base.
            raise Unavailable(
                f"cannot install {', '.join(environment.packages)} from conda-forge: {error}"
            ) from error

    return cached(environment.name, environment, build)


async def _solve_and_link(environment: Environment, folder: Path, progress: Progress) -> None:
    downloads = cache_dir() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        environment.packages,
        gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
        virtual_packages=_system_of(environment),
    )
    # The callbacks it leaves out do nothing by default, which mypy takes for abstract.
    reporter = _Reporter(environment.name, len(records), progress)  # type: ignore[abstract]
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
    def __init__(self, name: str, total: int, progress: Progress) -> None:
        self._name = name
        self._total = total
        self._progress = progress
        self._linked: set[int] = set()

    def on_transaction_operation_complete(self, operation: int) -> None:
        self._linked.add(operation)
        self._progress(self._name, len(self._linked), self._total)
