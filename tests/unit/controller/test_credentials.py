import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from freezegun import freeze_time

from controller.kube.auth.authentication import FILE_LIFETIME_SECONDS
from controller.kube.auth.exec_plugin import run_plugin
from controller.kube.auth.kubeconfig import Cluster, Exec
from controller.kube.credentials import load_credentials
from controller.kube.errors import CredentialsError
from localcluster.pki import Authority
from tests.support.kubeconfigs import (
    EXEC_API,
    PLUGIN,
    SERVER,
    authorization,
    config,
    encoded,
    prints,
    refusal,
    write,
    write_plugin,
)

ONE, OTHER = Authority().issue("one"), Authority().issue("other")


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def test_order_of_sources(tmp_path, monkeypatch):
    def chosen(*arguments):
        return load_credentials(*arguments, service_account_directory=tmp_path / "pod").namespace

    write(tmp_path / ".kube/config", config(name="home"))
    assert chosen() == "home"

    write(tmp_path / "pod/token", b"token")
    write(tmp_path / "pod/namespace", b"pod\n")
    write(tmp_path / "pod/ca.crt", ONE.certificate)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    assert chosen() == "pod"
    assert chosen(None, "home") == "home"

    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "listed", config(name="listed")))
    assert chosen() == "listed"
    assert chosen(write(tmp_path / "flag", config(name="flag"))) == "flag"


def test_a_users_command_takes_the_pods_account_only_for_want_of_a_context(tmp_path, monkeypatch):
    def chosen():
        pod = tmp_path / "pod"
        return load_credentials(prefer_kubeconfig=True, service_account_directory=pod).namespace

    write(tmp_path / "pod/token", b"token")
    write(tmp_path / "pod/namespace", b"pod")
    write(tmp_path / "pod/ca.crt", ONE.certificate)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert chosen() == "pod"
    for unset in (b"", config(**{"current-context": ""})):
        write(tmp_path / ".kube/config", unset)
        assert chosen() == "pod"
    write(tmp_path / ".kube/config", config(name="home"))
    assert chosen() == "home"
    write(tmp_path / ".kube/config", b"{broken")
    with pytest.raises(CredentialsError, match="not valid YAML"):
        chosen()


def test_having_no_source_says_what_to_do(tmp_path, monkeypatch):
    with pytest.raises(CredentialsError, match=r"\.kube/config: no such file; pass --kubeconfig"):
        load_credentials()
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    with pytest.raises(CredentialsError, match="automountServiceAccountToken"):
        load_credentials(service_account_directory=tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "gone"))
    with pytest.raises(CredentialsError, match=r"gone \(from KUBECONFIG\): no such file"):
        load_credentials()


def test_listed_files_merge_with_the_first_winning_and_paths_relative_to_each(
    tmp_path, monkeypatch
):
    second = config({"tokenFile": "token"}, {"server": "https://127.0.0.1:2"})
    write(tmp_path / "b/token", b"from-b\r\n")
    paths = [
        write(tmp_path / "empty", b""),
        str(tmp_path / "missing"),
        write(tmp_path / "a/config", config(users=None)),
        write(tmp_path / "b/config", second | {"current-context": "other"}),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))
    credentials = load_credentials()
    assert (credentials.server, authorization(credentials)) == (SERVER, "Bearer from-b")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump(config(name="é"), allow_unicode=True).replace("\n", "\r\n"),
        json.dumps(config(name="é"), indent="\t"),
        f"---\n{yaml.safe_dump(config(name='é', preferences=None))}---\n",
    ],
    ids=["crlf", "tabbed-json", "documents"],
)
def test_files_as_editors_save_them(tmp_path, text, encoding):
    credentials = load_credentials(write(tmp_path / "config", text.encode(encoding)))
    assert (credentials.namespace, authorization(credentials)) == ("é", "Bearer s3cret")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"users:\n- token: s3cret: x", "not valid YAML at line 2"),
        (b"users:\n\t- name: a", "(a tab, or"),
        (b"token: \x1bs3cret", "control character"),
        (b"\x80\x81s3cret", "not UTF-8"),
        (b"s3cret", "expected a mapping"),
        (b"a: &a [*a]", "not valid YAML"),
        (config(clusters="s3cret"), "Expected `array`, got `str` - at `$.clusters`"),
        (config(**{"current-context": ""}), "no current-context; choose one with --context"),
        (config(**{"current-context": "x"}), "no context named 'x' (it has 'main')"),
        (config(clusters=[]), "no cluster named 'main'"),
        (config(users=[]), "no user named 'main'"),
        (config(users=[{"name": "main"}] * 2), "defines user 'main' twice"),
        (config(cluster={"server": None}), "has no server"),
        (config(cluster={"server": "https://host:port"}), "server is not a URL"),
        (config(cluster={"server": "https://me:s3cret@host"}), "server is not a URL"),
        (config(cluster={"proxy-url": "ftp://me:s3cret@host"}), "proxy-url is not"),
        (config(cluster={"certificate-authority": "ca.crt"}), "ca.crt': No such file"),
        (config(cluster={"certificate-authority-data": "DATA+OMITTED"}), "no PEM certificate"),
        (config({"client-key-data": "s3cret!"}), "client-key-data is not valid base64"),
        (config({"client-certificate-data": encoded(ONE.certificate)}), "no client-key"),
        (
            config(
                {
                    "client-certificate-data": encoded(ONE.certificate),
                    "client-key-data": encoded(OTHER.key),
                }
            ),
            "does not belong",
        ),
        (config({"tokenFile": "gone"}), "cannot read token file"),
        (config({"token": "s3cret\r\nX: y"}), "line break"),
        (
            config({"auth-provider": {"name": "oidc", "config": {"id-token": "s3cret"}}}),
            "replace it with the exec plugin kubelogin",
        ),
        (config({"auth-provider": {"name": "gcp"}}), "exec plugin gke-gcloud-auth-plugin"),
        (config({"auth-provider": {"name": "other"}}), "'other' is not supported"),
        (config({"exec": PLUGIN["exec"] | {"installHint": "Get\nit"}}), "directory. Get it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_kubeconfig_gets_one_line_without_secrets(tmp_path, content, cause):
    assert cause in refusal(write(tmp_path / "config", content))


def test_a_path_that_is_no_file(tmp_path):
    assert "No such file" in refusal(tmp_path / "gone")
    assert "Is a directory" in refusal(tmp_path)


def test_a_token_file_is_reread_and_may_be_missing_for_a_while(tmp_path):
    now = 0
    write(tmp_path / "token", b"first")
    path = write(tmp_path / "config", config({"tokenFile": "token"}))
    credentials = load_credentials(path, clock=lambda: now)
    tls = credentials.proof().tls
    write(tmp_path / "token", b"second")
    assert authorization(credentials) == "Bearer first"
    now += FILE_LIFETIME_SECONDS
    assert authorization(credentials) == "Bearer second"
    assert credentials.proof().tls is tls, "a new token must not cost new connections"
    (tmp_path / "token").unlink()
    now += FILE_LIFETIME_SECONDS
    assert authorization(credentials) == "Bearer second"


@pytest.mark.parametrize(
    ("edited", "token"),
    [
        (config({"token": "new"}), "new"),
        (config({"token": "new"}, name="another-context"), "s3cret"),
        (config({"token": "new"}, {"server": "https://127.0.0.1:2"}), "s3cret"),
        (b"{half written", "s3cret"),
    ],
)
def test_reloading_keeps_to_the_context_and_the_server(tmp_path, edited, token):
    credentials = load_credentials(write(tmp_path / "config", config()))
    write(tmp_path / "config", edited)
    credentials.reload(credentials.proof())
    assert authorization(credentials) == f"Bearer {token}"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo s3cret; printf 'log\\nin' >&2; exit 3", "exited with status 3: log in"),
        ("echo s3cret", "printed no valid ExecCredential"),
        (prints(), "neither a token nor"),
        (prints(clientKeyData="s3cret"), "only one of"),
        (prints("v0", token="s3cret"), "answered in 'v0'"),
    ],
)
def test_a_failing_plugin_is_reported(tmp_path, script, cause):
    write_plugin(tmp_path, script)
    assert cause in refusal(write(tmp_path / "config", config(PLUGIN)))


def test_a_hanging_plugin_is_ended(tmp_path):
    write_plugin(tmp_path, "sleep 3600")
    with pytest.raises(CredentialsError, match="did not finish"):
        run_plugin(Exec("./plugin", EXEC_API), tmp_path, Cluster(), b"", timeout=0.05)


def test_a_plugin_gets_its_arguments_environment_and_cluster(tmp_path):
    write_plugin(tmp_path, f'echo "$1 $WHO $KUBERNETES_EXEC_INFO" > seen; {prints(token="t")}')
    extras = {"args": ["a"], "env": [{"name": "WHO", "value": "b"}], "provideClusterInfo": True}
    load_credentials(write(tmp_path / "config", config({"exec": PLUGIN["exec"] | extras})))
    argument, variable, request = (tmp_path / "seen").read_text().split()
    assert (argument, variable) == ("a", "b")
    assert json.loads(request)["spec"] == {"interactive": False, "cluster": {"server": SERVER}}


def test_a_plugin_runs_once_per_expiry_for_all_threads(tmp_path):
    now = 0
    write_plugin(tmp_path, prints(token="first", expirationTimestamp="2030-01-01T00:02:00Z"))
    with freeze_time("2030-01-01"):
        path = write(tmp_path / "config", config(PLUGIN))
        credentials = load_credentials(path, clock=lambda: now)
    write_plugin(tmp_path, f"echo >> runs; {prints(token='second')}")
    now = 100
    assert authorization(credentials) == "Bearer first"
    now = 119
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(authorization, [credentials] * 32)) == {"Bearer second"}
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_slow_or_failing_plugin_fails_requests_until_it_recovers(tmp_path):
    write_plugin(tmp_path, prints(token="first"))
    credentials = load_credentials(write(tmp_path / "config", config(PLUGIN)))
    refused = credentials.proof()
    write_plugin(tmp_path, "exit 1")
    with pytest.raises(CredentialsError, match="exited"):
        credentials.reload(refused)

    os.mkfifo(tmp_path / "gate")
    write_plugin(tmp_path, f"cat gate; {prints(token='second')}")
    with pytest.raises(CredentialsError, match="still waiting"):
        credentials.reload(refused, timeout=0.01)
    (tmp_path / "gate").write_text("")
    credentials.reload(refused)
    assert authorization(credentials) == "Bearer second"
