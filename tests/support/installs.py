"""What `trainwarden manifests` prints, for any of its flags."""

from functools import cache

import yaml
from click.testing import CliRunner

from trainwarden.install.installing import manifests

CRD = "CustomResourceDefinition"


@cache
def _printed(flags):
    result = CliRunner().invoke(manifests, flags, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return list(yaml.load_all(result.stdout, yaml.CSafeLoader))


def printed(kind, *flags):
    """The documents of one kind or, given None, all. For CRDs it adds --crds."""
    flags += ("--crds",) * (kind == CRD)
    return [each for each in _printed(flags) if kind in (None, each["kind"])]
