"""Warns of each variable and field that a user wrote and that the pods do not get.

It compares what was written with the pods that are built, so a kind needs no code to be covered.
The warnings never quote a variable's value, which may be a secret.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from controller.agent.injection import add_agent, main_container
from controller.api import commands, labels, variables
from controller.api.job import Job
from controller.api.recovery import Scope
from controller.api.roles import Role
from controller.api.schema import Json, SpecWarning
from controller.api.text import shorten

# Each warning becomes an event.
_MAX_WARNINGS = 32

# The variables that hold a pod's number. Ours are first, in the order in which we recommend them.
_OUR_RANKS = (
    *("PET_NODE_RANK", "RANK", "PROCESS_ID", "JAX_PROCESS_ID", "DMLC_TASK_ID", "DMLC_WORKER_ID"),
    "JOB_COMPLETION_INDEX",
)
_RANKS = (*_OUR_RANKS, "NODE_RANK", "GROUP_RANK", "MACHINE_RANK", "TPU_WORKER_ID")
_RANK_FLAG = re.compile(r"(--(?:node|machine)[-_]rank)[= ]+[\"']?([^\s\"';]*)")
# With these, a launcher does not go by the number that it is given.
_IGNORES_RANK = re.compile(r"c10d|etcd|--standalone|(?:nnodes|machines|nodes)[= ]1\b(?!:)", re.I)

# These have warnings of their own.
_JUDGED_ELSEWHERE = ("env", "restartPolicy", "schedulerName", "creationTimestamp")
# An entry of these lists is kept or lost as a whole.
_WHOLE = ("volumes", "volumeMounts")
_BY_NAME = "the job's pods find each other by it; remove it"
_OTHER_KEY = "trainwarden or a patch sets that key; use another"
_TAKEN = "a patch or the MPI policy has the same name or path; use another"
# By field, what works instead of setting it.
_INSTEAD = {
    "name": "each pod is named after its job; remove it",
    "generateName": "each pod is named after its job; remove it",
    "namespace": "pods run in their job's namespace; set it on the job",
    "labels": _OTHER_KEY,
    "annotations": _OTHER_KEY,
    "finalizers": "this kind's pods get none; remove them",
    "hostname": _BY_NAME,
    "subdomain": _BY_NAME,
    "dnsPolicy": "on the host's network, only ClusterFirstWithHostNet finds the job's pods",
    **dict.fromkeys(_WHOLE, _TAKEN),
    "args": "a worker without a command only sleeps; give it a command too",
}


@dataclass(frozen=True, slots=True)
class Written:
    """One variable of a container, and the place where a user wrote it."""

    path: str
    container: str
    entry: Json


@dataclass(frozen=True, slots=True)
class Sources:
    """What users wrote for the pods of one role. Of two variables of one name, the later wins."""

    role: Role
    variables: list[Written]
    # Pod templates and patches to them, each with its path.
    templates: list[tuple[str, Json]]
    # Where the main container's command was written.
    command_path: str
    # The kind's words for `variables.instead_of`, and under `index` how to read a pod's number.
    advice: Mapping[str, str]


def written_in(path: str, template: Json) -> Iterator[Written]:
    for key in ("containers", "initContainers"):
        for index, container in enumerate(template["spec"].get(key, ())):
            place = f"{path}.spec.{key}[{index}].env"
            for at, entry in enumerate(variables.entries_of(container)):
                yield Written(f"{place}[{at}]", container["name"], entry)


def of_templates(job: Job, advice: Mapping[str, str]) -> Iterator[SpecWarning]:
    """For a kind whose roles each have one template and no other source."""

    def sources(role: Role) -> Sources:
        path, containers = f"{role.path}.template", role.template["spec"]["containers"]
        main = f"{path}.spec.containers[{containers.index(commands.main_container(job, role))}]"
        written = list(written_in(path, role.template))
        return Sources(role, written, [(path, role.template)], main, advice)

    return warnings(job, [sources(role) for role in job.roles.values() if role.replicas])


def warnings(job: Job, roles: Iterable[Sources]) -> Iterator[SpecWarning]:
    """The job has no faults."""
    found = iter(dict.fromkeys(_all(job, roles)))
    yield from islice(found, _MAX_WARNINGS)
    if more := sum(1 for _ in found):
        yield SpecWarning("spec", f"has {more} more variables or fields that its pods do not get")


def _all(job: Job, roles: Iterable[Sources]) -> Iterator[SpecWarning]:
    ranks: list[_FixedRank] = []
    # A launcher numbers the ranks itself.
    has_launcher = any(role.rule.launches for role in job.roles.values())
    for sources in roles:
        role = sources.role
        plain = _with_group(job, role, 0)
        plain["metadata"]["namespace"] = job.namespace
        for path, template in sources.templates:
            yield from _lost_fields(path, "", template, plain)
        # A value that is right for one pod may be wrong for another.
        pods = [_as_run(job, role, index) for index in sorted({0, role.replicas - 1})]
        for pod in pods if sources.variables else ():
            yield from _lost_variables(sources, pod)
        if not (role.rule.auxiliary or has_launcher):
            ranks += _fixed_ranks(job, sources, pods)
    pods_with = Counter[tuple[str, str]]()
    for rank in ranks:
        pods_with[rank.name, rank.value] += rank.pods
    for rank in ranks:
        if (number := pods_with[rank.name, rank.value]) > 1:
            problem = f"gives {number} pods the same {rank.name}, and each needs its own"
            yield SpecWarning(rank.path, f"{problem}; {rank.instead}")


def _with_group(job: Job, role: Role, index: int) -> Json:
    pod = job.kind.pod(job, role, index)
    job.kind.join_pod_group(job, role, pod)
    return pod


def _as_run(job: Job, role: Role, index: int) -> Json:
    """With the variables of the job's recovery, even if the job has not started yet."""
    handling, pod = job.recovery.handling, job.kind.pod(job, role, index)
    if handling.scope is Scope.JOB:
        variables.add_attempt(pod["spec"], job.state.attempt.number)
    add_agent(replace(job, state=job.state.with_run(handling=handling)), role, pod)
    return pod


def _lost_variables(sources: Sources, pod: Json) -> Iterator[SpecWarning]:
    spec = pod["spec"]
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        env = variables.entries_of(container)
        final, read = {each["name"]: each for each in env}, _read_before_replaced(env)
        own = [each for each in sources.variables if each.container == container["name"]]
        last = {each.entry["name"]: each for each in own}
        for written in own:
            name = written.entry["name"]
            winner = final.get(name)
            if winner is None or _meaning(written.entry, final) == _meaning(winner, final):
                continue
            if winner != last[name].entry:
                advice = variables.instead_of(name, sources.advice)
                yield SpecWarning(written.path, f"{_short(name)} is overridden: {advice}")
            elif (name, _text(written.entry)) not in read:
                problem = f"{_short(name)} is overridden by {last[name].path}"
                yield SpecWarning(written.path, f"{problem}; remove that one to use this value")


def _read_before_replaced(env: list[Json]) -> set[tuple[str, str]]:
    """The names and values that a later entry takes up, so that they are not lost."""
    latest: dict[str, Json] = {}
    read = set()
    for entry in env:
        names = variables.references(entry.get("value"))
        read |= {(name, _text(latest[name])) for name in names if name in latest}
        latest[entry["name"]] = entry
    return read


def _text(entry: Json) -> str:
    return str(entry.get("valueFrom") or entry.get("value") or "")


def _meaning(entry: Json, final: Mapping[str, Json]) -> str:
    """An entry that is only `$(NAME)` means the same as that variable."""
    text = _text(entry)
    is_alias = text.startswith("$(") and text.endswith(")")
    return _text(final.get(text[2:-1], entry)) if is_alias else text


def _short(name: str) -> str:
    return shorten(name, 80)


@dataclass(frozen=True, slots=True)
class _FixedRank:
    path: str
    # Of a variable or a flag.
    name: str
    value: str
    pods: int
    instead: str


def _fixed_ranks(job: Job, sources: Sources, pods: list[Json]) -> Iterator[_FixedRank]:
    mains = [main_container(job, pod) for pod in pods]
    finals = [{each["name"]: each for each in variables.entries_of(main)} for main in mains]
    own = {e.entry["name"]: e for e in sources.variables if e.container == mains[0]["name"]}
    ours = next((name for name in _OUR_RANKS if name in finals[0] and name not in own), None)
    instead = f"use $({ours})" if ours else sources.advice["index"]
    size = sum(role.replicas for role in job.roles.values() if role.group == sources.role.group)
    for name in (name for name in _RANKS if name in own):
        entry = own[name].entry
        if _text(entry).isdecimal() and all(final.get(name) == entry for final in finals):
            yield _FixedRank(own[name].path, name, _text(entry), size, instead)
    # A script with several such flags probably chooses among them.
    flags = _RANK_FLAG.findall(" ".join(commands.words_of(mains[0])))
    is_read = not _IGNORES_RANK.search(commands.invocation(mains[0], env_prefix="PET_RDZV"))
    if len(flags) == 1 and flags[0][1].isdecimal() and is_read:
        yield _FixedRank(sources.command_path, flags[0][0], flags[0][1], size, instead)


def _lost_fields(path: str, key: str, written: Any, built: Any) -> Iterator[SpecWarning]:
    """`key` is the outermost field that has advice."""
    if written == built or written in (None, "", [], {}):
        return
    if isinstance(written, dict) and isinstance(built or {}, dict):
        is_map = key in ("labels", "annotations")
        for name, value in written.items():
            if is_map and not name.startswith(labels.OUR_PREFIX):
                yield from _lost_fields(f"{path}[{name}]", key, value, (built or {}).get(name))
            elif not is_map and name not in _JUDGED_ELSEWHERE:
                inner = name if name in _INSTEAD and key not in _INSTEAD else key
                yield from _lost_fields(f"{path}.{name}", inner, value, (built or {}).get(name))
    elif isinstance(written, list) and isinstance(built, list) and _are_objects(written, built):
        for at, item in enumerate(written):
            if not item or item in built:
                continue
            other = _counterpart(item, built)
            if other is None or (key in _WHOLE and not item.items() <= other.items()):
                yield _lost(f"{path}[{at}]", key)
            else:
                yield from _lost_fields(f"{path}[{at}]", key, item, other)
    elif not (isinstance(written, list) and isinstance(built, list) and _begins(built, written)):
        yield _lost(path, key)


def _lost(path: str, key: str) -> SpecWarning:
    instead = _INSTEAD.get(key, "the job sets it again later; set it in only one place")
    return SpecWarning(path, f"is overridden: {instead}")


def _are_objects(*lists: list[Any]) -> bool:
    return all(isinstance(each, dict) for items in lists for each in items)


def _begins(whole: list[Any], start: list[Any]) -> bool:
    return whole[: len(start)] == start


def _counterpart(item: Json, built: list[Json]) -> Json | None:
    """The entry of the pod that was made from this one, or that took its place."""
    key = next((each for each in ("mountPath", "containerPort", "name") if each in item), None)
    return next((each for each in built if key and each.get(key) == item[key]), None)
