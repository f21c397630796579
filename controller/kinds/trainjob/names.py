"""The resources, labels and fixed names of Trainer's and JobSet's APIs."""

from controller.api import labels
from controller.kube.resources import Resource

GROUP = "trainer.kubeflow.org"
TRAIN_JOBS = Resource(GROUP, "v1alpha1", "trainjobs", "TrainJob")
RUNTIMES = Resource(GROUP, "v1alpha1", "trainingruntimes", "TrainingRuntime")
CLUSTER_RUNTIMES = Resource(
    GROUP, "v1alpha1", "clustertrainingruntimes", "ClusterTrainingRuntime", namespaced=False
)
RUNTIMES_BY_KIND = {each.kind: each for each in (CLUSTER_RUNTIMES, RUNTIMES)}
MANAGER = f"{GROUP}/trainjob-controller"
KUEUE_MANAGER = "kueue.x-k8s.io/manager"

# On a replicated job, the part of the TrainJob that applies to it.
ANCESTOR = f"{GROUP}/trainjob-ancestor-step"
TRAINER = "trainer"
NODE, LAUNCHER = "node", "launcher"
# By the field under `spec.initializer`.
INITIALIZERS = {"dataset": "dataset-initializer", "model": "model-initializer"}
CONTAINER_BY_ANCESTOR = {TRAINER: NODE, **{name: name for name in INITIALIZERS.values()}}

JOBSET_PREFIX = "jobset.sigs.k8s.io/"
JOBSET_NAME, COMPLETION_INDEX = labels.JOBSET_NAME, labels.COMPLETION_INDEX
# Where the trainer has several Jobs, a pod's index among the pods of them all.
NODE_RANK = f"{labels.OUR_PREFIX}node-rank"
