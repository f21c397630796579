"""Regenerates the parts of deploy/ that follow from the kinds: `make generate`."""

import json
from pathlib import Path

import yaml

from controller.api.schema import Json
from controller.install import rbac
from controller.install.crds import crd_of_records, crds_of
from controller.install.manifests import controller_objects, to_yaml
from controller.install.options import Install
from controller.install.runtimes import runtimes
from controller.kinds import enabled_kinds, fields
from controller.settings import JobSettings

DEPLOY = Path(__file__).parent.parent / "deploy"
_HEADER = "# Written by `make generate`. Do not edit.\n"
# Helm installs a chart's CRDs whatever its values are, so these have a chart of their own.
_TRAINJOB_CRDS = "chart/charts/trainjob-crds/crds"
_LARGE_PARTS = (
    *((), ("volumes",), ("affinity",), ("securityContext",)),
    *(("containers", "env"), ("containers", "securityContext")),
)


def generated() -> dict[str, str]:
    """The text of each file, by its path under deploy/."""
    kinds = [
        {
            "scheme": kind.name.lower(),
            "group": kind.resource.group,
            "version": kind.resource.version,
            "plural": kind.resource.plural,
            "scalable": kind.scalable,
            "rules": rbac.rules_for_jobs([kind]),
        }
        for kind in enabled_kinds((), JobSettings(), trainjob=True)
    ]
    texts = {
        "base/install.yaml": to_yaml(controller_objects(Install())),
        **{
            f"{folder}/{crd['spec']['names']['plural']}.yaml": _compact(crd)
            for kind in Install(trainjob=True).kinds
            for folder in [_TRAINJOB_CRDS if kind.name == "TrainJob" else "chart/crds"]
            for crd in crds_of(kind)
        },
        "chart/crds/jobrecords.yaml": _compact(crd_of_records()),
        # Helm reads no file outside its chart.
        "chart/files/alerts.yaml": (DEPLOY / "monitoring/alerts.yaml").read_text(),
        "chart/files/runtimes.yaml": to_yaml([{"runtimes": runtimes({})}]),
        "chart/files/kinds.yaml": yaml.safe_dump(
            {"kinds": kinds}, sort_keys=False, default_flow_style=None, width=100
        ),
    }
    return {path: _HEADER + text for path, text in texts.items()}


def _compact(definition: Json) -> str:
    """With each of Kubernetes' large schemas, which would take thousands of lines, on one."""
    parts = {
        f"PART{index}": json.dumps(
            fields.Embedded(within=within, fields={}).openapi(), separators=(",", ":")
        )
        for index, within in enumerate(_LARGE_PARTS)
    }
    text = json.dumps(definition, separators=(",", ":"))
    for name, part in parts.items():
        text = text.replace(part, f'"{name}"')
    text = yaml.safe_dump(json.loads(text), sort_keys=False, width=100)
    for name, part in parts.items():
        text = text.replace(f" {name}\n", f" {part}\n")
    return text


if __name__ == "__main__":
    for path, text in generated().items():
        (DEPLOY / path).parent.mkdir(parents=True, exist_ok=True)
        (DEPLOY / path).write_text(text)
