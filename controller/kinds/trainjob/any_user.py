"""Lets the pods of an MPI runtime run as a user whom their image does not know.

ssh and sshd need the user in /etc/passwd, with a shell, and the entry that OpenShift adds has none.
Trainer's SDK also writes to the home folder. So an init container makes both, for that user.
"""

from pathlib import PurePosixPath

from controller.api.schema import Json
from controller.kinds.pods import append, init_container_for
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob

# On a runtime's template, the id of the user and group that its image was built for.
IMAGE_USER = "trainwarden.io/image-user"

_NAME, _FOLDER, _PASSWD = "trainwarden-user", "/trainwarden-user", "/etc/passwd"
# $1 is the home folder. A file there that this user may not read would be of no use either.
_SCRIPT = f"""\
set -e
cd {_FOLDER}
grep -v -e "^[^:]*:[^:]*:$(id -u):" -e '^mpiuser:' {_PASSWD} >passwd
echo "mpiuser:*:$(id -u):$(id -g)::$1:/bin/sh" >>passwd
mkdir -p home
cp -R "$1/." home || true
"""


def adapt(jobset: JobSet, job: ReplicatedJob, spec: Json, *, on_openshift: bool) -> None:
    """Modifies the top level of a new pod's spec, and of its containers."""
    image_user = jobset.metadata.get("annotations", {}).get(IMAGE_USER)
    if not image_user or job not in jobset.mpi_jobs:
        return
    main = next(each for each in spec["containers"] if each["name"] == job.main["name"])
    if on_openshift:
        # OpenShift refuses ids that it did not assign. If it assigns none, root must not stand in.
        context = spec.get("securityContext", {})
        ours = [key for key in ("runAsUser", "fsGroup") if str(context.get(key)) == image_user]
        others = {key: value for key, value in context.items() if key not in ours}
        spec["securityContext"] = {"runAsNonRoot": True, **others}
    user = (spec.get("securityContext", {}) | main.get("securityContext", {})).get("runAsUser")
    if str(user) != image_user:
        _add_user(
            spec, main, str(PurePosixPath(jobset.ml_policy["mpi"]["sshAuthMountPath"]).parent)
        )


def _add_user(spec: Json, main: Json, home: str) -> None:
    taken = {each["mountPath"].rstrip("/") for each in main.get("volumeMounts", ())}
    mounts = [
        {"name": _NAME, "mountPath": path, "subPath": part}
        for path, part in ((_PASSWD, "passwd"), (home, "home"))
        if path not in taken
    ]
    command = ["/bin/sh", "-c", _SCRIPT, _NAME, home]
    container = init_container_for(main, _NAME, command, [{"name": _NAME, "mountPath": _FOLDER}])
    append(spec, "volumes", [{"name": _NAME, "emptyDir": {}}])
    append(spec, "initContainers", [container])
    append(main, "volumeMounts", mounts)
