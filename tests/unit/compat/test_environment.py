"""The variables of each kind: their names, their values and their order."""

import pytest

from tests.support.jobs import env_of, pytorch, role
from tests.support.kinds import jax, mxnet, paddle, parsed, pod_of, roles, tf, xgboost


def line(pod, container=0):
    variables = pod["spec"]["containers"][container].get("env", [])
    return " ".join(f"{each['name']}={each.get('value', '<field>')}" for each in variables)


def on_port(name, number, replicas=1):
    return role(replicas, container={"ports": [{"name": name, "containerPort": number}]})


MASTER = (
    "PYTHONUNBUFFERED=1 MASTER_PORT=23456 PET_MASTER_PORT=23456 "
    "MASTER_ADDR=j-master-0 PET_MASTER_ADDR=j-master-0"
)


@pytest.mark.parametrize(
    ("processes", "world", "shown"),
    [("4", 12, "4"), ("gpu", 3, "gpu"), ("cpu", 3, "cpu"), ("auto", 3, "auto"), (None, 3, "auto")],
)
def test_a_number_of_processes_per_node_multiplies_the_world(processes, world, shown):
    assert line(pod_of(pytorch(nprocPerNode=processes), "Worker", 1)) == (
        f"{MASTER} WORLD_SIZE={world} RANK=2 PET_NODE_RANK=2 "
        f"PET_NPROC_PER_NODE={shown} PET_NNODES=3"
    )


@pytest.mark.parametrize(
    ("policy", "tail"),
    [
        ({"minReplicas": 1, "maxReplicas": 3}, "PET_NNODES=1:3"),
        ({"minReplicas": 1}, "PET_NNODES=1:1"),
        ({"maxReplicas": 3}, "PET_NNODES=3:3"),
        ({}, "PET_NNODES=2:2"),
        ({"maxRestarts": 0}, "PET_NNODES=2:2 PET_MAX_RESTARTS=0"),
        ({"rdzvConf": [], "standalone": False}, "PET_NNODES=2:2"),
    ],
)
def test_an_elastic_job_meets_at_worker_0_within_its_bounds(policy, tail):
    assert line(pod_of(pytorch("j", roles(Worker=2), elasticPolicy=policy), "Worker", 1)) == (
        "PYTHONUNBUFFERED=1 PET_NPROC_PER_NODE=auto PET_RDZV_ENDPOINT=j-worker-0:23456 "
        f"PET_RDZV_BACKEND=c10d {tail}"
    )


def test_every_field_of_an_elastic_policy_reaches_torchrun():
    policy = {
        "rdzvHost": "etcd",
        "rdzvPort": 2379,
        "rdzvBackend": "etcd-v2",
        "rdzvId": "run-7",
        "minReplicas": 2,
        "maxReplicas": 4,
        "maxRestarts": 9,
        "nProcPerNode": 8,
        "rdzvConf": [{"key": "timeout", "value": "60"}, {"key": "protocol", "value": "https"}],
        "standalone": True,
    }
    assert line(pod_of(pytorch(elasticPolicy=policy), "Master")) == (
        f"{MASTER} WORLD_SIZE=3 RANK=0 PET_NODE_RANK=0 PET_RDZV_ENDPOINT=etcd:2379 "
        "PET_RDZV_BACKEND=etcd-v2 PET_NNODES=2:4 PET_MAX_RESTARTS=9 PET_NPROC_PER_NODE=8 "
        "PET_RDZV_ID=run-7 PET_RDZV_CONF=timeout=60,protocol=https PET_STANDALONE=1"
    )


def test_the_rendezvous_is_on_the_workers_port_even_beside_a_master():
    specs = {"Master": on_port("pytorchjob-port", 1111), "Worker": on_port("pytorchjob-port", 2222)}
    env = env_of(pod_of(pytorch("j", specs, elasticPolicy={}), "Master"))
    assert (env["MASTER_PORT"], env["PET_RDZV_ENDPOINT"]) == ("1111", "j-worker-0:2222")


def test_tf_config_lists_the_cluster_and_names_the_task():
    assert line(pod_of(tf(), "Worker", 1)) == (
        'TF_CONFIG={"cluster":{"ps":["j-ps-0.ns.svc:2222"],'
        '"worker":["j-worker-0.ns.svc:2222","j-worker-1.ns.svc:2222"]},'
        '"task":{"type":"worker","index":1},"environment":"cloud"}'
    )


def test_tf_config_has_every_type_sorted_with_its_own_port_and_the_cluster_domain():
    specs = {"Worker": role(), "Evaluator": role(), "Chief": on_port("tfjob-port", 5000)}
    assert line(pod_of(tf("j", specs), "Evaluator", cluster_domain="corp.test")) == (
        'TF_CONFIG={"cluster":{"chief":["j-chief-0.ns.svc.corp.test:5000"],'
        '"evaluator":["j-evaluator-0.ns.svc.corp.test:2222"],'
        '"worker":["j-worker-0.ns.svc.corp.test:2222"]},'
        '"task":{"type":"evaluator","index":0},"environment":"cloud"}'
    )


@pytest.mark.parametrize("replicas", [{"Worker": 1}, {"Worker": 1, "PS": 0}, {"Worker": 1, "X": 2}])
def test_one_tensorflow_replica_gets_no_tf_config(replicas):
    assert line(pod_of(tf("j", roles(**replicas)), "Worker")) == ""


@pytest.mark.parametrize(
    ("servers", "role_name", "cluster"),
    [
        (
            {"PS": 2},
            "Worker",
            '{"worker":{"1":"j-worker-1.ns.svc:2222"},'
            '"ps":["j-ps-0.ns.svc:2222","j-ps-1.ns.svc:2222"]}',
        ),
        ({}, "Worker", '{"worker":{"1":"j-worker-1.ns.svc:2222"},"ps":null}'),
        ({"PS": 2}, "PS", '{"worker":{},"ps":["j-ps-1.ns.svc:2222"]}'),
        ({"PS": 2}, "Evaluator", '{"worker":{},"ps":[]}'),
    ],
)
def test_dynamic_workers_know_only_themselves_and_the_servers(servers, role_name, cluster):
    job = tf("j", roles(Worker=2, Evaluator=2, **servers), enableDynamicWorker=True)
    task = f'{{"type":"{role_name.lower()}","index":1}}'
    assert line(pod_of(job, role_name, 1)) == f'TF_CONFIG={{"cluster":{cluster},"task":{task}}}'


@pytest.mark.parametrize(("build", "shared"), [(tf, False), (jax, True), (paddle, True)])
def test_only_tensorflow_keeps_its_variables_from_sidecars(build, shared):
    sidecars = [{"name": "proxy", "image": "proxy"}]
    pod = pod_of(build("j", {"Worker": role(2, sidecars=sidecars)}), "Worker")
    assert line(pod)
    assert line(pod, 1) == (line(pod) if shared else "")


XGBOOST = "MASTER_PORT=9999 MASTER_ADDR=j-master-0"
XGBOOST_WORKERS = "PYTHONUNBUFFERED=1 WORKER_PORT=9999 WORKER_ADDRS=j-worker-0,j-worker-1"
PADDLE = "PYTHONUNBUFFERED=1 PADDLE_JOB_ID=j"
PADDLE_LEAD = "POD_IP_DUMMY=<field> PADDLE_MASTER=$(POD_IP_DUMMY):36543"
PADDLE_PEER = f"{PADDLE} PADDLE_NNODES=3 PADDLE_MASTER=j-master-0:36543"
SERVERS = paddle("j", roles(Master=2, Worker=1))


@pytest.mark.parametrize(
    ("job", "role_name", "index", "expected"),
    [
        (xgboost(), "Worker", 1, f"{XGBOOST} WORLD_SIZE=3 RANK=2 {XGBOOST_WORKERS}"),
        (xgboost(), "Master", 0, f"{XGBOOST} WORLD_SIZE=3 RANK=0 {XGBOOST_WORKERS}"),
        (
            xgboost("j", roles(Master=1)),
            *("Master", 0, f"{XGBOOST} WORLD_SIZE=1 RANK=0 PYTHONUNBUFFERED=1"),
        ),
        (
            *(jax(), "Worker", 1),
            "PYTHONUNBUFFERED=1 COORDINATOR_PORT=6666 COORDINATOR_ADDRESS=j-worker-0 "
            "NUM_PROCESSES=2 PROCESS_ID=1",
        ),
        (paddle(), "Worker", 0, f"{PADDLE} PADDLE_NNODES=2 {PADDLE_LEAD}"),
        (paddle(), "Worker", 1, f"{PADDLE} PADDLE_NNODES=2 PADDLE_MASTER=j-worker-0:36543"),
        (SERVERS, "Master", 0, f"{PADDLE} PADDLE_NNODES=3 {PADDLE_LEAD} PADDLE_SERVER_NUM=1"),
        (SERVERS, "Master", 1, f"{PADDLE_PEER} PADDLE_SERVER_NUM=1"),
        (SERVERS, "Worker", 0, f"{PADDLE_PEER} PADDLE_TRAINER_NUM=1"),
    ],
)
def test_xgboost_jax_and_paddle(job, role_name, index, expected):
    assert line(pod_of(job, role_name, index)) == expected


def test_an_mxnet_worker():
    assert line(pod_of(mxnet(), "Worker")) == (
        'MX_CONFIG={"cluster":{"scheduler":[{"url":"j-scheduler-0","port":9091}],'
        '"server":[{"url":"j-server-0","port":9091}],"worker":[{"url":"j-worker-0","port":9091}]},'
        '"labels":{"scheduler":"","server":"","worker":""},"task":{"type":"worker","index":0}} '
        "DMLC_PS_ROOT_PORT=9091 DMLC_PS_ROOT_URI=j-scheduler-0 DMLC_NUM_SERVER=1 "
        "DMLC_NUM_WORKER=1 DMLC_ROLE=worker DMLC_USE_KUBERNETES=1 DMLC_WORKER_ID=0"
    )


def test_a_tuner_has_no_scheduler_and_learns_its_servers_key():
    specs = roles(TunerServer=1, Tuner=1)
    specs["TunerServer"]["template"]["metadata"] = {"annotations": {"tuner-server-key": "2080ti"}}
    assert line(pod_of(mxnet("j", specs, jobMode="MXTune"), "Tuner")) == (
        'MX_CONFIG={"cluster":{"tuner":[{"url":"j-tuner-0","port":9091}],'
        '"tunerserver":[{"url":"j-tunerserver-0","port":9091}]},'
        '"labels":{"tuner":"","tunerserver":"2080ti"},"task":{"type":"tuner","index":0}} '
        "DMLC_PS_ROOT_PORT=0 DMLC_PS_ROOT_URI= DMLC_NUM_SERVER=0 DMLC_NUM_WORKER=0 "
        "DMLC_ROLE=tuner DMLC_USE_KUBERNETES=1"
    )


def test_a_cluster_too_large_for_one_variable_is_refused_before_its_pods_fail_to_start():
    [fault] = parsed(tf("j" * 40, roles(Worker=2500))).faults
    assert fault.path == "spec.tfReplicaSpecs.Worker.replicas"
    assert "TF_CONFIG" in fault.problem
