"""A permission that RBAC does not grant is asked about less and less often."""

from controller.cluster.survey import AccessReviews
from controller.kube.access import Permission
from tests.support.admission import named
from tests.support.api import Api
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io/v1"


def test_reviews_back_off_and_a_new_role_is_seen_at_once(api, cluster, namespace):
    user, now = f"reviewed-{namespace}", 0
    wanted = {Permission("list", "", "pods", namespace=namespace)}

    with Api(cluster.kubeconfig_for(user), namespace) as limited:
        reviews = AccessReviews(limited.client, namespace, clock=lambda: now)
        for now in range(0, 300, 5):  # noqa: B007 (The clock reads it.)
            assert reviews.missing(wanted) == wanted

        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
        api.create(named("Role", "r", RBAC, rules=rules))
        binding = {"subjects": [{"kind": "User", "name": user}]}
        api.create(
            named("RoleBinding", "r", RBAC, roleRef={"kind": "Role", "name": "r"}, **binding)
        )
        eventually(lambda: not reviews.missing(wanted))

    asked = [e for e in cluster.audit_events(user) if "accessreviews" in e["requestURI"]]
    assert len(asked) == len((0, 5, 15, 35, 75, 155, 275))
