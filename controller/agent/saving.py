"""What a pod needs for the agent to save and resume: its settings, and a preStop hook."""

import re

from controller.api.job import Job
from controller.api.roles import Role
from controller.api.schema import Json

# They are in every container, and go with it.
_OWN_FOLDERS = ("/", "/dev", "/dev/shm")
# The variable goes through sshd's options, and Kubernetes expands `$(...)` in it.
_PLAIN_PATH = re.compile(r"[\w./+@-]+")
_HOSTFILE_VOLUME_PATH = "/etc/mpi"


def variables(job: Job, role: Role, spec: Json, main: Json) -> dict[str, str]:
    """Empty if the agent neither saves nor resumes."""
    handling = job.state.run.handling
    if not (handling.saves_before_stop or handling.saves_periodically or handling.resumes):
        return {}
    mounts = [str(each.get("mountPath")) for each in main.get("volumeMounts", ())]
    # An MPIJob v1 names a program that stands in for ssh.
    uses_ssh = all(each.get("name") != "OMPI_MCA_plm_rsh_agent" for each in main.get("env", ()))
    has_hostfile = role.rule.launches and uses_ssh and _HOSTFILE_VOLUME_PATH in mounts
    settings = {
        "JOB_UID": job.metadata.uid,
        "POD_FOLDERS": ":".join(_pod_folders(spec, main)),
        "SAVE_SIGNAL": handling.save_signal,
        "SAVE_PERIODICALLY": "true" if handling.saves_periodically else "",
        "RESUME": "true" if handling.resumes else "",
        "HOSTFILE": f"{_HOSTFILE_VOLUME_PATH}/hostfile" if has_hostfile else "",
    }
    return {f"TRAINWARDEN_{name}": value for name, value in settings.items() if value}


def _pod_folders(spec: Json, main: Json) -> list[str]:
    """The mount points whose files are deleted with the pod."""
    volumes = spec.get("volumes", ())
    names = {each.get("name") for each in volumes if "emptyDir" in each or "ephemeral" in each}
    paths = (e.get("mountPath") for e in main.get("volumeMounts", ()) if e.get("name") in names)
    return list(dict.fromkeys(e for e in (*_OWN_FOLDERS, *paths) if _PLAIN_PATH.fullmatch(str(e))))


def add_pre_stop(main: Json, command: list[str], grace: int) -> None:
    """The container's own hook runs after ours, and keeps half of the grace period."""
    lifecycle = main.get("lifecycle") or {}
    own = own_pre_stop(main)
    # The rest is for SIGTERM.
    seconds = grace // 2 if own else grace - min(max(grace // 6, 1), 5)
    if own is not None and seconds > 0:
        hook = {"exec": {"command": [*command, str(seconds), *own]}}
        main["lifecycle"] = {**lifecycle, "preStop": hook}


def own_pre_stop(main: Json) -> list[str] | None:
    """The container's hook as a command. Empty if it has none, and None if no command can do it."""
    hook = (main.get("lifecycle") or {}).get("preStop") or {}
    if hook.get("sleep"):
        return ["sleep", str(hook["sleep"].get("seconds", 0))]
    return list((hook.get("exec") or {}).get("command") or ()) or (None if hook else [])
