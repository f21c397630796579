"""Builders of DRA's objects, and of pods that use them."""

import json

import msgspec

from controller.api.devices import DEVICE_CLAIM_TEMPLATES, DEVICE_CLAIMS
from controller.api.objects import ReferencedObject

GPU_CLASS = "gpu.nvidia.com"


def request(count=1, device_class=GPU_CLASS, name="main", **exactly):
    """A `count` of None asks for all devices."""
    number = {"allocationMode": "All"} if count is None else {"count": count}
    return {"name": name, "exactly": {"deviceClassName": device_class, **number, **exactly}}


def claim(*requests, name="shared"):
    return _object(DEVICE_CLAIMS.kind, name, {"devices": {"requests": list(requests)}})


def claim_template(*requests, name="each"):
    return _object(DEVICE_CLAIM_TEMPLATES.kind, name, {"spec": claim(*requests)["spec"]})


def device_class(name):
    """It has the devices of the driver of the same name."""
    selector = {"cel": {"expression": f'device.driver == "{name}"'}}
    return _object("DeviceClass", name, {"selectors": [selector]})


def resource_slice(driver, node, devices):
    spec = {
        "driver": driver,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": f"device-{index}"} for index in range(devices)],
    }
    return _object("ResourceSlice", f"{driver}-{node}", spec)


def using(source, **resources):
    """The `pod` and `container` of a template that uses this claim, or this template of one."""
    key = "resourceClaimName" if source["kind"] == "ResourceClaim" else "resourceClaimTemplateName"
    return {
        "pod": {"resourceClaims": [{"name": "devices", key: source["metadata"]["name"]}]},
        "container": {"resources": {"claims": [{"name": "devices"}], **resources}},
    }


def lookup_of(*documents):
    """A `Lookup` that finds these, whatever their kinds."""
    found = {
        (each["kind"], each["metadata"]["name"]): msgspec.json.decode(
            json.dumps(each), type=ReferencedObject
        )
        for each in documents
    }
    return lambda resource, name: found.get((resource.kind, name))


def _object(kind, name, spec):
    version = DEVICE_CLAIMS.api_version
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
