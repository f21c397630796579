"""A TrainJob's changes to its runtime's templates, in one form for both ways of writing them.

Trainer 2.1 has `podTemplateOverrides`, `labels` and `annotations`. Later releases have
`runtimePatches` in their place.
"""

from collections.abc import Iterator
from typing import NamedTuple

from controller.api.schema import Json

OVERRIDES = "podTemplateOverrides"
# Directly under `spec`, these are the JobSet's metadata.
OF_JOBSET = ("labels", "annotations")


class JobPatch(NamedTuple):
    """A patch of one replicated job."""

    name: str
    # Where the TrainJob has that name, and the patch of the pod template.
    name_path: str
    pod_path: str
    pod: Json
    # The Job's own metadata, and where the TrainJob has it.
    metadata: Json = {}  # noqa: RUF012
    metadata_path: str = ""
    manager: str = ""


def of_jobset(spec: Json) -> Iterator[tuple[str, Json]]:
    """The patches of the JobSet's metadata in the order in which they apply, with their paths."""
    yield "spec", {key: spec[key] for key in OF_JOBSET if key in spec}
    for path, _, template in _templates(spec):
        yield f"{path}.metadata", template["metadata"]


def of_jobs(spec: Json) -> Iterator[JobPatch]:
    """In the order in which they apply. `runtimePatches` come last, since Kueue's is among them."""
    for position, override in enumerate(spec.get(OVERRIDES, ())):
        path, pod = f"spec.{OVERRIDES}[{position}]", pod_patch_of(override)
        for index, target in enumerate(override.get("targetJobs", ())):
            yield JobPatch(target.get("name", ""), f"{path}.targetJobs[{index}].name", path, pod)
    for outer, manager, template in _templates(spec):
        for index, part in enumerate(template["spec"]["replicatedJobs"]):
            path, job = f"{outer}.spec.replicatedJobs[{index}]", part["template"]
            yield JobPatch(
                part.get("name", ""),
                f"{path}.name",
                f"{path}.template.spec.template",
                job["spec"]["template"],
                job["metadata"],
                f"{path}.template.metadata",
                manager,
            )


def pod_patch_of(override: Json) -> Json:
    return {key: override[key] for key in ("metadata", "spec") if override.get(key) is not None}


def _templates(spec: Json) -> Iterator[tuple[str, str, Json]]:
    for position, patch in enumerate(spec["runtimePatches"]):
        path = f"spec.runtimePatches[{position}].trainingRuntimeSpec.template"
        yield path, patch.get("manager", ""), patch["trainingRuntimeSpec"]["template"]
