"""Regenerates Kubernetes' schemas in our CRDs from the local API server: `make generate`."""

import json
from pathlib import Path

from controller.api.schema import Json, MapOf, Object, Quantity, Text
from localcluster import Cluster, Nodes

FOLDER = Path(__file__).parent.parent / "controller" / "kinds"
_KEEP_UNKNOWN = {"x-kubernetes-preserve-unknown-fields": True}


def _strings(*names: str) -> Object:
    return Object(fields=dict.fromkeys(names, Text()))


# Kubeflow's CRDs were built on older and on newer releases of Kubernetes than the local one.
_OF_OTHER_RELEASES = {
    "core.v1.PodResourceClaim": {
        "source": _strings("resourceClaimName", "resourceClaimTemplateName")
    },
    "core.v1.PodSpec": {
        "workloadRef": _strings("name", "podGroup", "podGroupReplicaKey"),
        "schedulingGroup": _strings("podGroupName"),
    },
    "core.v1.PodCertificateProjection": {"userAnnotations": MapOf(values=Text())},
}


def generated(cluster: Cluster) -> dict[str, Json]:
    """Each schema, by the name of its file."""
    pod = _served(cluster, "api/v1", "core.v1.PodSpec", _OF_OTHER_RELEASES)
    metric = _served(cluster, "apis/autoscaling/v2", "autoscaling.v2.MetricSpec", {})
    return {"pod_schema.json": pod, "metric_schema.json": metric}


def _served(cluster: Cluster, api: str, name: str, more_fields: Json) -> Json:
    document = json.loads(cluster.kubectl("get", f"--raw=/openapi/v3/{api}").stdout)
    definitions = document["components"]["schemas"]
    for owner, fields in more_fields.items():
        known = definitions[f"io.k8s.api.{owner}"]["properties"]
        for key, field in fields.items():
            known.setdefault(key, field.openapi())
    return _structural(definitions[f"io.k8s.api.{name}"], definitions)


def _structural(schema: Json, definitions: Json) -> Json:
    """Types and required fields only.

    Descriptions would not fit in the annotation that `kubectl apply` keeps, defaults would be
    stored in users' jobs, and list keys would refuse the duplicate variables that pods accept.
    """
    if reference := schema.get("$ref") or schema.get("allOf", [{}])[0].get("$ref"):
        name = reference.rpartition("/")[2]
        if name.endswith(".Quantity"):
            return Quantity().openapi()
        if name.endswith(".IntOrString"):
            return {"x-kubernetes-int-or-string": True}
        if name.endswith(".ObjectMeta"):
            return {"type": "object", **_KEEP_UNKNOWN}
        return _structural(definitions[name], definitions)
    result = {key: schema[key] for key in ("type", "format", "required") if key in schema}
    for key in ("items", "additionalProperties"):
        if key in schema:
            result[key] = _structural(schema[key], definitions)
    if "properties" in schema:
        fields = schema["properties"].items()
        result["properties"] = {name: _structural(field, definitions) for name, field in fields}
        # A field that is newer than we are, or misspelt, must reach the API server's strict check.
        result |= _KEEP_UNKNOWN
    return result


if __name__ == "__main__":
    with Cluster(Nodes.NONE, controllers=()) as local:
        for file, schema in generated(local).items():
            (FOLDER / file).write_text(json.dumps(schema, indent=1, sort_keys=True) + "\n")
