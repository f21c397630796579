"""Where Kubernetes' protobuf messages have the fields of a cached pod. The numbers never change."""

from controller.api import pod
from controller.api.objects import Metadata, ObservedCondition, OwnerReference

OF_PODS: dict[type, dict[str, int | None]] = {
    pod.Pod: {"metadata": 1, "spec": 2, "status": 3, "timeline": None},
    Metadata: {
        "name": 1,
        "namespace": 3,
        "uid": 5,
        "resourceVersion": 6,
        "generation": 7,
        "creationTimestamp": 8,
        "deletionTimestamp": 9,
        "deletionGracePeriodSeconds": 10,
        "labels": 11,
        "annotations": 12,
        "ownerReferences": 13,
        "finalizers": 14,
    },
    OwnerReference: {"kind": 1, "name": 3, "uid": 4, "controller": 6},
    pod.PodSpec: {
        "containers": 2,
        "restartPolicy": 3,
        "terminationGracePeriodSeconds": 4,
        "activeDeadlineSeconds": 5,
        "nodeName": 10,
        "schedulerName": 19,
        "initContainers": 20,
        "resourceClaims": 39,
    },
    pod.Named: {"name": 1},
    pod.InitContainer: {"name": 1, "restartPolicy": 24},
    pod.PodClaim: {"name": 1, "resourceClaimTemplateName": 4},
    pod.PodStatus: {
        "phase": 1,
        "conditions": 2,
        "message": 3,
        "reason": 4,
        "startTime": 7,
        "containerStatuses": 8,
        "initContainerStatuses": 10,
        "resourceClaimStatuses": 15,
        "observedGeneration": 17,
    },
    ObservedCondition: {"type": 1, "status": 2, "lastTransitionTime": 4, "reason": 5, "message": 6},
    pod.ContainerStatus: {"name": 1, "state": 2, "lastState": 3, "restartCount": 5, "image": 6},
    pod.ContainerState: {"waiting": 1, "running": 2, "terminated": 3},
    pod.Waiting: {"reason": 1, "message": 2},
    pod.Running: {"startedAt": 1},
    pod.Exit: {"exitCode": 1, "reason": 3, "message": 4, "startedAt": 5, "finishedAt": 6},
}
