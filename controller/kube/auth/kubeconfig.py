"""Reads kubeconfig files by kubectl's rules and picks one context from them.

The `kubernetes` package has a reader too, but it lets the last file's `current-context` win,
assumes the locale's encoding, and answers most mistakes with a TypeError that names no file.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from controller.kube.errors import CredentialsError


class _Section(msgspec.Struct, frozen=True, rename="kebab"):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # The fields hold secrets.


class Extension(_Section, frozen=True):
    """Settings that a kubeconfig carries for some other program."""

    name: str = ""
    extension: Any = None


class Cluster(_Section, frozen=True):
    """Where an API server is, and how to know it."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Extension, ...] = ()


class EnvVar(_Section, frozen=True):
    """An environment variable for an exec plugin."""

    name: str
    value: str = ""


class Exec(_Section, frozen=True, rename="camel"):
    """A program that prints credentials."""

    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(_Section, frozen=True):
    """The forerunner of exec plugins. It is read only to tell the user what replaces it."""

    name: str = ""


class User(_Section, frozen=True):
    """How to prove who we are, and whom to act as."""

    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


@dataclass(frozen=True, slots=True)
class Profile:
    """A context with its cluster and user looked up.

    Merged files may each supply a part, and a part's paths are relative to its own file.
    """

    context: str
    namespace: str
    cluster: Cluster
    cluster_file: Path
    user: User
    user_file: Path


class _Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section, frozen=True):
    """An item of `clusters`, `users` or `contexts`; only the matching field is set."""

    name: str
    cluster: Cluster = Cluster()
    user: User = msgspec.field(default_factory=User)
    context: _Context = _Context()


class _Config(_Section, frozen=True):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


def read_profile(paths: Sequence[Path], context: str | None) -> Profile:
    """Merge the files, the first to define a thing winning, and resolve a context.

    Without a name it is the current context. Raises CredentialsError.
    """
    configs = {path: _read(path) for path in paths}
    label = "kubeconfig " + ", ".join(map(str, paths))
    if all(config == _Config() for config in configs.values()):
        raise CredentialsError(f"{label}: is empty: it defines no clusters, users or contexts")

    contexts = _merge("context", ((path, c.contexts) for path, c in configs.items()))
    clusters = _merge("cluster", ((path, c.clusters) for path, c in configs.items()))
    users = _merge("user", ((path, c.users) for path, c in configs.items()))

    name = context or next((c.current_context for c in configs.values() if c.current_context), "")
    if not name:
        raise CredentialsError(
            f"{label}: has no current-context; choose one with --context ({_names(contexts)})"
        )
    _, chosen = _find(label, "context", name, contexts)
    if not chosen.context.cluster:
        raise CredentialsError(f"{label}: context {name!r} names no cluster")
    cluster_file, cluster = _find(label, "cluster", chosen.context.cluster, clusters)
    if not cluster.cluster.server.strip():
        raise CredentialsError(f"kubeconfig {cluster_file}: cluster {cluster.name!r} has no server")
    user_file, user = cluster_file, _Entry("")
    if chosen.context.user:
        user_file, user = _find(label, "user", chosen.context.user, users)
    namespace = chosen.context.namespace or "default"
    return Profile(name, namespace, cluster.cluster, cluster_file, user.user, user_file)


def has_current_context(path: Path) -> bool:
    """False also if there is no such file. Raises CredentialsError if it cannot be read."""
    # Path.exists raises for a directory that we may not enter.
    return os.path.exists(path) and bool(_read(path).current_context)  # noqa: PTH110


def _merge(
    noun: str, files: Iterable[tuple[Path, Sequence[_Entry]]]
) -> dict[str, tuple[Path, _Entry]]:
    merged: dict[str, tuple[Path, _Entry]] = {}
    for path, entries in files:
        seen = set()
        for entry in entries:
            if entry.name in seen:
                raise CredentialsError(f"kubeconfig {path}: defines {noun} {entry.name!r} twice")
            seen.add(entry.name)
            merged.setdefault(entry.name, (path, entry))
    return merged


_T = TypeVar("_T")


def _find(label: str, noun: str, name: str, entries: Mapping[str, _T]) -> _T:
    if name not in entries:
        raise CredentialsError(f"{label}: has no {noun} named {name!r} ({_names(entries)})")
    return entries[name]


def _names(entries: Mapping[str, object]) -> str:
    return f"it has {', '.join(map(repr, entries))}" if entries else "it has none"


def _read(path: Path) -> _Config:
    try:
        document = _parse(path.read_bytes())
        if document is None:
            return _Config()
        if isinstance(document, dict):
            return msgspec.convert(_without_nulls(document), _Config)
        cause = "is not a kubeconfig: expected a mapping with clusters, users and contexts"
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        cause = "is not UTF-8 or UTF-16 text"
    except msgspec.ValidationError as error:
        cause = f"is not a valid kubeconfig: {error}"
    except yaml.MarkedYAMLError as error:
        # Not str(error), which quotes the offending line: it may hold a token.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = f"is not valid YAML{line}: {error.problem}"
        if "cannot start any token" in cause:
            cause += " (a tab, or a pasted ``` fence?)"
    except yaml.reader.ReaderError as error:
        cause = f"is not valid YAML: it has a control character at offset {error.position}"
    except (yaml.YAMLError, ValueError, RecursionError):
        cause = "is not valid YAML"
    raise CredentialsError(f"kubeconfig {path}: {cause}")


def _parse(content: bytes) -> object:
    text = content.decode(json.detect_encoding(content))
    try:
        return json.loads(text)  # PyYAML refuses JSON that is indented with tabs.
    except ValueError:
        # libyaml, where PyYAML has it, is the parser that kubectl's was translated from.
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        return next(yaml.load_all(text, loader), None)


def _without_nulls(value: object) -> object:
    """kubectl writes `null` for what is unset, and reads it so."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value
