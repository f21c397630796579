"""A cached folder is built once, and is whole or absent."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from localcluster import Unavailable
from localcluster.cache import cache_dir, cached


@pytest.fixture(autouse=True)
def private_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TRAINWARDEN_CACHE_DIR", str(tmp_path / "cache"))


def test_it_follows_xdg_unless_overridden(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache_dir() == tmp_path / "cache"
    monkeypatch.delenv("TRAINWARDEN_CACHE_DIR")
    assert cache_dir() == tmp_path / "xdg/trainwarden"


def test_concurrent_first_uses_build_once() -> None:
    users = 8
    builds = []
    together = threading.Barrier(users)

    def build(folder: Path) -> None:
        builds.append(folder)
        for number in range(50):
            (folder / str(number)).touch()

    def use(_: int) -> bool:
        together.wait()
        return (cached("tool", "1.0", build) / "49").exists()

    with ThreadPoolExecutor(users) as pool:
        assert all(pool.map(use, range(users)))
    assert len(builds) == 1


def test_an_interrupted_build_starts_over() -> None:
    def interrupted(folder: Path) -> None:
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("tool", "1.0", interrupted)
    folder = cached("tool", "1.0", lambda folder: (folder / "whole").touch())
    assert (folder / "whole").exists()
    assert not (folder / "half").exists()


def test_a_new_recipe_gets_a_new_folder() -> None:
    assert cached("tool", "1.0", lambda _: None) != cached("tool", "1.1", lambda _: None)


def test_an_unusable_cache_is_named(tmp_path: Path) -> None:
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(Unavailable, match=f"cannot install tool into {tmp_path}"):
        cached("tool", "1.0", lambda _: None)
