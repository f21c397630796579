"""Builds images into one archive, in the format of `docker save`."""

import hashlib
import io
import json
import subprocess
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from localcluster.conda import CONTAINER_GLIBC, Environment
from localcluster.images import Image

GLIBC = Environment("glibc", (f"sysroot_linux-64=={CONTAINER_GLIBC}",), "/opt/glibc")

_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MPI_USER = 1000

# Path: mode and owner.
_FOLDERS = {
    "/tmp": (0o1777, 0),
    "/root": (0o700, 0),
    "/home/mpiuser": (0o755, _MPI_USER),
    "/var/empty": (0o755, 0),  # sshd confines its network half to this.
}
_SYSTEM_FILES = {
    "/etc/passwd": (
        "root:*:0:0::/root:/bin/sh\n"
        "sshd:*:74:74::/var/empty:/bin/false\n"
        f"mpiuser:*:{_MPI_USER}:{_MPI_USER}::/home/mpiuser:/bin/sh\n"
        "nobody:*:65534:65534::/:/bin/false\n"
    ),
    "/etc/group": f"root:*:0:\nsshd:*:74:\nmpiuser:*:{_MPI_USER}:\nnogroup:*:65534:\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}

_Entries = Mapping[str, str | bytes | PurePosixPath]


def build_archive(images: Iterable[Image], busybox: Path, glibc: Path | None) -> bytes:
    """Return the archive. `glibc` is the folder of GLIBC, which workload images need."""
    base_layer = _tar(_busybox_files(busybox), _FOLDERS)
    glibc_layers = [_tar(_glibc_files(glibc))] if glibc else []
    blobs: dict[str, bytes] = {}

    def add(blob: bytes) -> str:
        digest = hashlib.sha256(blob).hexdigest()
        blobs[digest] = blob
        return digest

    manifest = []
    # The last of each name. containerd may collect a displaced one while it is still importing it.
    for image in {image.name: image for image in images}.values():
        layers = [add(base_layer)]
        if image.environment:
            layers += map(add, glibc_layers)
        if image.files:
            layers.append(add(_tar(image.files)))
        config = add(json.dumps(_config(image, layers)).encode())
        manifest.append({"Config": config, "RepoTags": [image.name], "Layers": layers})
    return _tar({**blobs, "manifest.json": json.dumps(manifest)})


def _config(image: Image, layers: list[str]) -> dict[str, object]:
    path = f"{image.environment.mount_point}/bin:{_PATH}" if image.environment else _PATH
    return {
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Env": [f"PATH={path}", *image.variables],
            "Entrypoint": image.entrypoint,
            "Cmd": image.command,
            # Without it, equal images would be one, and pods would report the wrong name.
            "Labels": {"org.opencontainers.image.title": image.name},
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer}" for layer in layers]},
    }


def _busybox_files(busybox: Path) -> _Entries:
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True)
    link = PurePosixPath("/bin/busybox")
    return {
        **{f"/bin/{applet}": link for applet in applets.stdout.split()},
        "/usr/bin/env": link,
        str(link): busybox.read_bytes(),
        **_SYSTEM_FILES,
    }


def _glibc_files(glibc: Path) -> _Entries:
    sysroot = next(glibc.glob("*/sysroot"))
    return {
        **{f"/lib64/{file.name}": file.read_bytes() for file in sysroot.glob("lib64/*.so.*")},
        "/usr/bin/getent": (sysroot / "usr/bin/getent").read_bytes(),
    }


def _tar(entries: _Entries, folders: Mapping[str, tuple[int, int]] | None = None) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, (mode, owner) in (folders or {}).items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.type, member.mode, member.uid, member.gid = tarfile.DIRTYPE, mode, owner, owner
            archive.addfile(member)
        for path, entry in entries.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            if isinstance(entry, PurePosixPath):
                member.type, member.linkname = tarfile.SYMTYPE, str(entry)
                archive.addfile(member)
            else:
                content = entry.encode() if isinstance(entry, str) else entry
                member.size = len(content)
                member.mode = 0o755 if content.startswith((b"#!", b"\x7fELF")) else 0o644
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
