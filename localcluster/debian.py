"""containerd and busybox, which conda-forge lacks: unpacked from apt, or found on PATH."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from localcluster.cache import Progress, cached
from localcluster.errors import Unavailable

# Not pinned: an archive keeps only the current version of each release's package.
_PACKAGES = ("containerd", "busybox-static")

# Lists and archives go to a scratch folder, and the host's hooks, which update its own
# databases, do not run.
_APT_CONFIG = """\
Dir::State::Lists "{scratch}/lists";
Dir::Cache "{scratch}/cache";
APT::Sandbox::User "root";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
"""


@dataclass(frozen=True)
class Tools:
    """Where they are."""

    containerd_folder: Path
    """Holds containerd, ctr and the runc shim."""
    busybox: Path
    """Statically linked, so that it runs alone in an image."""


def check_obtainable() -> None:
    """Raise Unavailable if there is no way to get them."""
    has_apt = shutil.which("apt-get") and shutil.which("dpkg-deb")
    if not has_apt and not _on_path():
        raise Unavailable(
            "containerd and a static busybox are not on PATH, and there is no apt-get to fetch them"
        )


def install(progress: Progress) -> Tools:
    """Unpack the distribution's packages into the cache. Nothing is installed on the host."""
    try:
        folder = unpacked("containerd", _PACKAGES, progress)
    except Unavailable:
        if tools := _on_path():
            return tools
        raise
    return Tools(folder / "usr/bin", next(folder.glob("**/bin/busybox")))


def unpacked(label: str, packages: tuple[str, ...], progress: Progress) -> Path:
    """The folder in the cache that holds these packages' files. Raises Unavailable."""

    def run(scratch: Path, *command: str) -> None:
        result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if result.returncode:
            raise Unavailable(f"cannot fetch {' and '.join(packages)}: {result.stderr.strip()}")

    def unpack(folder: Path) -> None:
        progress(label, 0, 3)
        with tempfile.TemporaryDirectory(dir=folder) as name:
            scratch = Path(name)
            (scratch / "lists/partial").mkdir(parents=True)
            (scratch / "cache/archives/partial").mkdir(parents=True)
            (scratch / "apt.conf").write_text(_APT_CONFIG.format(scratch=scratch))
            run(scratch, "apt-get", "--config-file=apt.conf", "update")
            progress(label, 1, 3)
            run(scratch, "apt-get", "--config-file=apt.conf", "download", *packages)
            progress(label, 2, 3)
            for package in scratch.glob("*.deb"):
                run(scratch, "dpkg-deb", "--extract", str(package), str(folder))
        progress(label, 3, 3)

    return cached(label, packages, unpack)


def _on_path() -> Tools | None:
    containerd, busybox = shutil.which("containerd"), shutil.which("busybox")
    if not containerd or not busybox or not Path(containerd).with_name("ctr").exists():
        return None
    is_dynamic = b"/ld-" in Path(busybox).read_bytes()[:4096]  # It names its loader up front.
    return None if is_dynamic else Tools(Path(containerd).parent, Path(busybox))
