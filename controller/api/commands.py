"""What a job's commands show of how its ranks start. A script in the image shows nothing."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from controller.api.job import Job
from controller.api.roles import Role, RoleType
from controller.api.schema import Json

_SHELLS = ("sh", "bash", "ash", "dash", "zsh")
_COMMAND_FLAG = re.compile(r"-[a-z]*c[a-z]*")
# These start ranks that meet once, so a rank that comes back alone cannot rejoin them.
_LAUNCHER = re.compile(
    r"\b(?:torchrun|mpirun|mpiexec|horovodrun|accelerate launch|tune run"
    r"|torch\.distributed\.(?:run|launch)|paddle\.distributed\.launch)\b"
    r"|(?<![-\w])deepspeed +(?:--|\S{1,200}\.py)"
)
_ONE_NODE = re.compile(r"--standalone|(?:nnodes|num[-_]machines|num[-_]nodes)[= ]1\b(?!:)", re.I)
_RESTARTS_RANKS = re.compile(
    r"max[-_]restarts[= ][1-9]|nnodes[= ]\d{1,9}:\d|host-discovery-script|elastic_server", re.I
)
_PROGRAM = re.compile(r"\bpython[\d.]{0,5}\b|\.(?:py|sh)\b")
_SHELL_SCRIPT = re.compile(r"\.sh\b")
_PIPES = ("|", "|&")
# Parsing a script takes time in proportion to its length, and a pipe comes near its end.
_MAX_SCRIPT = 64 * 1024


def main_container(job: Job, role: Role) -> Json:
    """Empty if a bad edit has removed it."""
    containers: list[Json] = role.template.get("spec", {}).get("containers", [])
    name = job.kind.main_container_name(job, role)
    named = (each for each in containers if each.get("name") == name)
    return next(named, containers[0] if containers else {})


def ranks_meet_once(job: Job) -> bool:
    """True if a launcher joins the pods into one group, and does not mend that group by itself."""
    return any(
        _LAUNCHER.search(text) and not _ONE_NODE.search(text) and not _RESTARTS_RANKS.search(text)
        for text in _invocations(job)
    )


def restarts_its_own_ranks(job: Job) -> bool:
    return any(map(_RESTARTS_RANKS.search, _invocations(job)))


def has_unchecked_pipe(container: Json) -> bool:
    """True if its program writes into a pipe, whose last command then decides the exit code."""
    # Parsing a script is slow, and its text is enough to rule most scripts out.
    argv = " ".join(words_of(container))
    if "pipefail" in argv or "PIPESTATUS" in argv or "|" not in argv.replace("||", ""):
        return False
    words, command, depth = _script_words(container), list[str](), 0
    for position, word in enumerate(words):
        if word in _PIPES and not depth:
            text, is_logged = " ".join(command), words[position + 1 : position + 2] == ["tee"]
            is_last = not any(map(_ends_command, words[position + 1 : -1]))
            if _LAUNCHER.search(text) or _PROGRAM.search(text) or (is_logged and is_last):
                return True
        elif word.startswith("(") and command and command[-1].endswith("$"):
            depth += 1  # The exit code of a command substitution is not the container's.
        elif depth:
            depth -= word.startswith(")")
        else:
            command = [] if _ends_command(word) else [*command[-50:], word]
    return False


def runs_shell_script(container: Json) -> bool:
    """True if it names a script, whose pipes we cannot see."""
    return any(map(_SHELL_SCRIPT.search, words_of(container)))


def handles_failures(container: Json) -> bool:
    """True if its shell script runs something else when a command fails."""
    return "||" in _script_words(container)


def invocation(container: Json, env_prefix: str = "") -> str:
    """The container's variables, command and arguments as one line, to look for a setting in."""
    env = (f"{each.get('name')}={each.get('value', '?')}" for each in container.get("env", ()))
    return " ".join((*(each for each in env if each.startswith(env_prefix)), *words_of(container)))


def _invocations(job: Job) -> Iterator[str]:
    for role in job.roles.values():
        if role.replicas and role.rule.type is not RoleType.MPI_WORKER and not role.rule.auxiliary:
            yield invocation(main_container(job, role), env_prefix="PET_")


def words_of(container: Json) -> list[str]:
    lists = (container.get("command"), container.get("args"))
    return [str(word) for each in lists if isinstance(each, list) for word in each]


def _script_words(container: Json) -> list[str]:
    """The words and operators of `sh -c SCRIPT`. Empty for any other command."""
    argv = words_of(container)
    shells = (at for at, word in enumerate(argv) if PurePosixPath(word).name in _SHELLS)
    rest = argv[next(shells, len(argv)) :]
    flags = (at for at, word in enumerate(rest[:-1]) if _COMMAND_FLAG.fullmatch(word))
    if (flag := next(flags, None)) is None:
        return []
    script = rest[flag + 1][-_MAX_SCRIPT:].replace("\\\n", " ")
    # The lexer would take the line break after a comment for a part of that comment.
    lexer = shlex.shlex(script.replace("\n", "\n\n"), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split = " \t\r", True
    try:
        return list(lexer)
    except ValueError:
        return script.split()  # A here-document can hold any quotes.


def _ends_command(word: str) -> bool:
    return word.strip("\n") in ("", ";", "&&", "||", "&")
