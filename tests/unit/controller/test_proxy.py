"""Which proxy a server is reached through. Nothing here connects."""

import json
import os

import pytest

from controller.kube.connections import new_pool
from controller.kube.credentials import load_credentials
from controller.kube.errors import CredentialsError

ONE, OTHER = "127.0.0.1:1", "127.0.0.1:2"


@pytest.fixture
def proxy_of(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def proxy_of(server, proxy_url="", **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        config = {
            "clusters": [{"name": "c", "cluster": {"server": server, "proxy-url": proxy_url}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        proxy = new_pool(load_credentials(str(tmp_path / "config"), "c"), None, 1).proxy
        return proxy and proxy.netloc

    return proxy_of


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", ["localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]"], ["a.test", "192.0.2.1"]),
        ("x.test, * ", ["a.test", "192.0.2.1"], []),
        ("A.test", ["a.test", "api.A.test:6443"], ["data.test", "a.test.b.test"]),
        (".a.test", ["api.a.test"], ["a.test"]),
        ("*.a.test", ["api.a.test"], ["a.test"]),
        ("a.test:443", ["a.test", "api.a.test:443"], ["a.test:6443"]),
        ("192.0.2.1", ["192.0.2.1:6443"], ["192.0.2.10"]),
        ("192.0.2.1:443", ["192.0.2.1"], ["192.0.2.1:6443"]),
        ("192.0.2.9/25", ["192.0.2.1"], ["192.0.2.200", "[2001:db8::1]", "a.test"]),
        ("2001:db8::/64", ["[2001:db8::1]"], ["[2001:db8:1::1]"]),
        ("2001:db8:0::1", ["[2001:db8::1]:6443"], ["[2001:db8::2]"]),
        ("[2001:db8:0::1]:443", ["[2001:db8::1]"], ["[2001:db8::1]:6443"]),
        (",:443,a/b,[,b.test:x,c.test", ["c.test"], ["a.test", "b.test"]),
    ],
)
def test_no_proxy(proxy_of, no_proxy, direct, proxied):
    found = {
        host: proxy_of(f"https://{host}", HTTPS_PROXY=ONE, NO_PROXY=no_proxy)
        for host in direct + proxied
    }
    assert found == dict.fromkeys(direct) | dict.fromkeys(proxied, ONE)


@pytest.mark.parametrize(
    ("scheme", "variables", "proxy"),
    [
        ("https", {"HTTPS_PROXY": f"http://me:pw@{ONE}/", "https_proxy": OTHER}, ONE),
        ("https", {"HTTPS_PROXY": "", "https_proxy": OTHER}, OTHER),
        ("https", {"HTTPS_PROXY": ONE, "https_proxy": ""}, ONE),
        ("https", {"HTTP_PROXY": ONE, "ALL_PROXY": ONE}, None),
        ("http", {"HTTP_PROXY": ONE, "HTTPS_PROXY": OTHER}, ONE),
        ("https", {"HTTPS_PROXY": ONE, "no_proxy": "a.test"}, None),
        ("https", {"HTTPS_PROXY": ONE, "NO_PROXY": "b.test", "no_proxy": "a.test"}, ONE),
    ],
)
def test_which_variable_counts(proxy_of, scheme, variables, proxy):
    assert proxy_of(f"{scheme}://a.test", **variables) == proxy


def test_the_kubeconfigs_proxy_overrides_the_environment(proxy_of):
    assert proxy_of("https://localhost", f"http://{ONE}", HTTPS_PROXY=OTHER, NO_PROXY="*") == ONE


@pytest.mark.parametrize("proxy", ["ftp://me:s3cret@host", "me:s3cret@host:port", "[s3cret"])
def test_a_bad_proxy_is_refused_without_its_password(proxy_of, proxy):
    with pytest.raises(CredentialsError, match="not a valid URL") as failure:
        proxy_of("https://a.test", HTTPS_PROXY=proxy)
    assert "s3cret" not in str(failure.value)
