"""Errors of the network: between ranks, between a launcher and its workers, and to services."""

from controller.api.error_classes.row import ErrorClass

_SERVER_ERRORS = (408, 500, 502, 503, 504)

OF_THE_CLUSTER = (
    ErrorClass(
        name="FabricFault",
        kind_of="NetworkError",
        retry_helps=True,
        blames_node=True,
        advice="Run the job on another node, and have this node's network adapter, its cable and "
        "its switch port checked, as with ibstat.",
        patterns=(
            "async*event*port error",
            "async*event*catastrophic error",
            "async*event*device fatal",
            "async fatal event",
            "net/ib*fatal error",
            "communicator encountered a fatal error",
            "ibv_event_port_err",
            "ibv_event_device_fatal",
            "ib async event*error",
            "mlx5*link down",
            "mlx5*port*is down",
            "unresponsive local efa device",
        ),
    ),
    ErrorClass(
        name="NcclSetup",
        advice="Run with NCCL_DEBUG=INFO. Check that each rank has a GPU of its own, that "
        "NCCL_SOCKET_IFNAME (or GLOO_SOCKET_IFNAME) names an interface that the nodes share, and "
        "for InfiniBand the NCCL_IB_* variables and the limit on locked memory.",
        patterns=(
            "duplicate gpu detected",
            "no socket interface found",
            "no usable listening interface",
            "net/socket*no interface found",
            "gloo*unable to find address for",
            "gloo*unable to find interface for",
            # No other node can be reached at a link-local address, or at that of Docker's bridge.
            *(
                f"socket*connect to {start}*failed"
                for start in ("fe80:", "169.254.", "172.17.0.1<")
            ),
            *(f"ibv_{call}*failed" for call in ("reg_", "create_", "modify_qp", "open_device")),
            "error: network * not found",
            "failed to initialize any net plugin",
            "failed to initialize net plugin",
            "attribute * of node * not found",
            "peer access is not supported",
            "failed to bind nvlink sharp",
            "doesn't have nccl built in",
        ),
        hints=(
            "ncclinvalidusage",
            "ncclinvalidargument",
            "ncclunhandledcudaerror",
            *(f"nccl*{words}" for words in ("invalid usage", "invalid argument")),
            "unhandled cuda error",
        ),
    ),
    ErrorClass(
        name="PortInUse",
        retry_helps=True,
        advice="Another process on that node has the port: end what an earlier run left behind, or "
        "choose another port, as with MASTER_PORT or torchrun's --master-port.",
        advice_for_pod="Another process has the port. Check that the pod starts only one server on "
        "it, such as one torchrun. With hostNetwork, give each job a port of its own.",
        patterns=(
            "address already in use",
            "eaddrinuse",
            "server socket has failed to listen",
            "failed to add port to server",
            "could not start grpc server",
            "failed to bind to address",
            "port * is already in use",
            "using this port (*) already",
        ),
    ),
    ErrorClass(
        name="WorkersUnreachable",
        retry_helps=True,
        advice="Check that every worker is up and that its name resolves, and that the launcher "
        "can log in to it with ssh and no password.",
        advice_for_pod="Check that every worker pod is ready and runs sshd, that the launcher's "
        "key lets it log in, and that no NetworkPolicy blocks that.",
        patterns=(
            "ssh: connect to host",
            "ssh: could not resolve hostname",
            "permission denied (publickey",
            "permission denied (gssapi",
            "host key verification failed",
            "_exchange_identification: ",
            "ssh exited with exit code 255",
            "was not reachable via ssh",
            "could not connect to some hosts via ssh",
            "ssh not successful for host",
            "unable to reliably start one or more daemons",
            "does not know how to route a message",
            "daemon has unexpectedly failed after launch",
            "process or daemon was unable to complete a tcp connection",
            "daemon failed to report back after being spawned",
            "error setting up the bootstrap proxies",
            "unable to run bstrap_proxy",
            "unable to run hydra_bstrap_proxy",
            "hydu_sock_connect*unable to",
            "pdsh@*connect: ",
            "pdsh@*gethostbyname",
            "timed out waiting for*tasks to start",
            "timed out waiting for mpirun to start",
            "srun: error: task launch for*failed",
        ),
    ),
)

SECONDARY = (
    ErrorClass(
        name="RendezvousFailed",
        is_secondary=True,
        retry_helps=True,
        advice="Look for a rank that started late, or failed before it joined. If all started, "
        "check the master's address and port, and that no firewall blocks traffic between them.",
        advice_for_pod="Look for a replica that started late, or failed before it joined. If all "
        "started, check that no NetworkPolicy blocks traffic between them.",
        patterns=(
            "client socket has timed out",
            "client socket has failed to connect",
            "clients joined",
            "rendezvoustimeouterror",
            "diststoreerror*timeout",
            "retrieving nccluniqueid*timeout",
            "wait timeout after*keys",
            "^runtimeerror: socket timeout",
            "^runtimeerror: connect() timed out",
            "timed out initializing process group",
            "timed out waiting for store",
            "connectfullmesh failed",
            "deadline_exceeded*registertask",
            "barrier timed out*init",
            "getkeyvalue() timed out",
        ),
        hints=("retrieving nccluniqueid", "diststoreerror", "rendezvous*error"),
    ),
    ErrorClass(
        name="CollectiveTimeout",
        is_secondary=True,
        retry_helps=True,
        advice="This rank waited for another one: look at the rank that reports no error. If that "
        "one was only slow, as when it saves or evaluates, raise the process group's timeout.",
        advice_for_pod="This rank waited for another one: look at the replica that reports no "
        "error. If that one was only slow, as when it saves or evaluates, raise the process "
        "group's timeout.",
        patterns=(
            "caught collective operation timeout",
            "watchdog got stuck",
            "heartbeat monitor timed out",
            "dump signal*timeout",
            "dump signal from another rank",
            "timeout at nccl work",
            "nccl operations have failed or timed out",
            "timed out waiting*ms for",
            "failed to pass monitoredbarrier",
            "barrier timed out",
            "one or more rank (marked by*missing",
        ),
    ),
    ErrorClass(
        name="NetworkError",
        is_secondary=True,
        retry_helps=True,
        advice="Look for a rank that ended first. If there is none, run with NCCL_DEBUG=INFO, "
        "check NCCL_SOCKET_IFNAME, and have the network between the two nodes checked.",
        patterns=(
            "net/ib*got completion",
            "net/ofi*completed with error",
            "transport retry count exceeded",
            "ncclsystemerror",
            "socket*connect to*failed",
        ),
        hints=("ncclinternalerror", "nccl*system error", "nccl*internal error", "nccl error"),
    ),
    ErrorClass(
        name="PeerLost",
        is_secondary=True,
        retry_helps=True,
        advice="This rank lost its connection to another one. Look at the rank that ended first, "
        "and at its node.",
        advice_for_pod="This rank lost its connection to another one. Look at the replica that "
        "ended first, and at its node.",
        # "Connection reset by peer" alone may as well come from a download.
        patterns=(
            "connection closed by peer",
            "gloo*connection reset by peer",
            "gloo*broken pipe",
            "gloo*socket closed",
            "^runtimeerror: connection reset by peer",
            "^runtimeerror: broken pipe",
            "nccl*connection reset by peer",
            "distnetworkerror",
            "failed to recv, got 0 bytes",
            "tcpstore server has shut down too early",
            "rendezvousconnectionerror",
            "rendezvousclosederror",
            "ncclremoteerror",
            "remote process exited",
            "connection closed by remote peer",
            "nccl communicator was aborted",
            "horovod has been shut down",
            "distributed service detected fatal errors",
            "coordination service*unavailable",
            "unavailable*coordination service",
            "stopped sending heartbeats",
            "collective ops is aborted",
            "errors_impl.unavailableerror",
            "an error occurred in socket closed",
            "has lost communication with a remote daemon",
            "slice_failure_worker_unavailable",
        ),
        hints=("gloo/transport/tcp", "horovodinternalerror"),
    ),
)

OF_SERVICES = (
    ErrorClass(
        name="ActorLost",
        retry_helps=True,
        advice="A Ray worker or its node died. Look in that worker's and that node's logs for a "
        "lack of memory, a crash or a preemption. With max_restarts or max_failures, Ray retries.",
        patterns=(
            "the actor died unexpectedly",
            "the actor is dead because",
            "the actor died because its node",
            "a worker died or was killed while executing",
            "has been marked dead because",
            "failed to connect to gcs",
            *(
                f"{name}error"
                for name in (
                    *("actordied", "rayactor", "actorunavailable", "workercrashed", "nodedied"),
                    *("ownerdied", "objectlost", "objectfetchtimedout", "localrayletdied"),
                    *("objectreconstructionfailed*", "workerhealthcheckfailed"),
                )
            ),
        ),
    ),
    ErrorClass(
        name="ServiceError",
        retry_helps=True,
        advice="A download or a request to a service failed, so run the job again. If this recurs, "
        "check the service's status, and the job's DNS, proxy and certificates. Data that is "
        "copied to shared storage first does not depend on them.",
        patterns=(
            *(f"{status} server error" for status in _SERVER_ERRORS),
            *(f"http error {status}" for status in _SERVER_ERRORS),
            *(f"({status}) when calling" for status in _SERVER_ERRORS),
            *(f"({name}) when calling" for name in ("internalerror", "requesttimeout")),
            "serviceunavailable",
            "max retries exceeded with url",
            "connection broken: ",
            "incompleteread",
            "could not connect to the endpoint url",
            "couldn't connect to 'http",
            "cas service error",
            *(f"curl: ({code})" for code in (6, 7, 18, 28, 35, 52, 56)),
            "wget: unable to resolve host",
            "fatal: unable to access 'http",
        ),
        hints=(
            # What a server answers.
            *(
                f"{word}{sign}{status}$"
                for word in ("status", "code", "http", "error")
                for sign in (" ", ": ", "=")
                for status in _SERVER_ERRORS
            ),
            "server error",
            "servererror",
            "serverbusy",
            "service unavailable",
            "service temporarily unavailable",
            "bad gateway",
            "badgateway",
            "gateway time",
            "unavailable: ",
            "statuscode.unavailable",
            "deadline_exceeded",
            "deadline exceeded",
            # What becomes of a connection.
            *(f"connection {how}" for how in ("reset", "refused", "aborted", "closed", "error")),
            *(f"connection{how}error" for how in ("", "reset", "refused", "aborted", "closed")),
            "connection was closed",
            "connection abort",
            "broken pipe",
            "server disconnected",
            "remotedisconnected",
            "remote end closed",
            "peer closed connection",
            "failed to connect",
            "cannot connect to",
            "could not connect to",
            "couldn't reach",
            "no route to host",
            "network is unreachable",
            "network error",
            "network_connection",
            "name resolution",
            "name or service not known",
            "could not resolve host",
            "couldn't resolve host",
            "gaierror",
            "timed out",
            "timeouterror",
            *(f"{phase}timeout$" for phase in ("read", "connect", "write", "pool", "socket.")),
            # What clients call it.
            "urlopen error",
            "sslerror",
            "ssleoferror",
            "certificate verify failed",
            "proxyerror",
            "protocolerror",
            "chunkedencodingerror",
            "contenttooshorterror",
            "clientpayloaderror",
            "responsestreamingerror",
            "retriesexceedederror",
            "retryerror",
            "transporterror",
            "httpx.*readerror",
            "httpx.*connecterror",
            "localentrynotfounderror",
            "consistency check failed",
            "commerror",
            "wandb backend process has shutdown",
            "error while downloading",
            "error while uploading",
            "failed to download",
            "failed to upload",
            "download failed",
            "curl error",
            "curlcode",
        ),
    ),
)
