"""The key pair with which an MPI launcher logs in to its workers."""

from base64 import b64encode
from collections.abc import Mapping

from controller.api.roles import Attachment
from controller.api.schema import Json
from controller.kube.resources import SECRETS

PRIVATE_KEY = "ssh-privatekey"
PUBLIC_KEY = "ssh-publickey"
ROOT_DIRECTORY = "/root/.ssh"
ARGUMENTS = "-o ConnectionAttempts=10"


def secret(name: str, labels: Mapping[str, str], **initial: object) -> Attachment:
    keys = {"data": {PRIVATE_KEY: "", PUBLIC_KEY: ""}}
    initial = {"type": "kubernetes.io/ssh-auth", **initial}
    return Attachment(SECRETS, name, keys, initial, labels=labels, generate=new_key_pair)


def key_files() -> list[Json]:
    """The `items` of the Secret's volume. The private key comes first."""
    return [
        {"key": PRIVATE_KEY, "path": "id_rsa"},
        {"key": PUBLIC_KEY, "path": "id_rsa.pub"},
        {"key": PUBLIC_KEY, "path": "authorized_keys"},
    ]


def is_for_root(mount_path: str) -> bool:
    """The files belong to root. Its ssh refuses a key that others can read; other users need to."""
    return mount_path.rstrip("/") == ROOT_DIRECTORY


def new_key_pair() -> Json:
    """The `data` of a Secret. Images made for mpi-operator expect this curve and encoding."""
    # Imported late: it takes several MiB, which a cluster without MPIJobs need not spend.
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP521R1())
    private = key.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, forms.NoEncryption()
    )
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    return {
        "data": {
            PRIVATE_KEY: b64encode(private).decode(),
            PUBLIC_KEY: b64encode(public + b"\n").decode(),
        }
    }
