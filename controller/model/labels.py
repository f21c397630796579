"""The label and annotation keys that we read or write."""

from typing import Final

# Every child gets this label and every watch selects on it. Kubeflow's operators put it on all
# their pods, so we see those without touching them, a launcher Job's included.
OPERATOR_NAME: Final = "training.kubeflow.org/operator-name"
JOB_NAME: Final = "training.kubeflow.org/job-name"
JOB_ROLE: Final = "training.kubeflow.org/job-role"
REPLICA_TYPE: Final = "training.kubeflow.org/replica-type"
REPLICA_INDEX: Final = "training.kubeflow.org/replica-index"

OUR_PREFIX: Final = "trainwarden.io/"
STATE: Final = "trainwarden.io/state"
# These two go on a launcher Job.
TEMPLATE_DIGEST: Final = "trainwarden.io/template-digest"
PROMPTED_AT: Final = "trainwarden.io/prompted-at"
