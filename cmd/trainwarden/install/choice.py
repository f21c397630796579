"""Decides which install a command means, and refuses one that would harm another. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import click

from controller.install.manifests import arguments_of
from controller.install.options import Install
from controller.settings import install_name
from trainwarden.installs import Installed


def existing(
    installs: Sequence[Installed], namespace: str | None, watch_namespace: str | None
) -> Installed | None:
    """Raises ClickException if it is Helm's, or is not in the given `namespace`."""
    named = [each for each in installs if each.name == install_name(watch_namespace)]
    here = [each for each in named if namespace in (None, "", each.namespace)]
    if len(here) > 1:
        places = " and ".join(each.namespace for each in here)
        raise click.ClickException(f"it is installed in the namespaces {places}; choose with -n")
    if named and not here:
        raise click.ClickException(
            f"it is installed in namespace {named[0].namespace}, not {namespace}, so leave out -n. "
            "To move it, uninstall it first"
        )
    if here and (release := here[0].helm_release):
        raise click.ClickException(
            f"Helm manages it, as the release {release} in namespace {here[0].namespace}; "
            "use `helm upgrade` or `helm uninstall`"
        )
    return here[0] if here else None


def wanted(
    installs: Sequence[Installed],
    flags: Mapping[str, object],
    present: Installed | None,
    mpijob_version: str | None,
) -> Install:
    """The `present` install, changed by the flags. `mpijob_version` is that of the cluster's CRD.

    Raises ClickException.
    """
    before = as_options(present) if present else Install()
    install = before.changed_by({"mpijob_version": mpijob_version}).changed_by(flags)
    if mpijob_version and "MPIJob" in _kinds(install) and install.mpijob_version != mpijob_version:
        raise click.ClickException(
            f"the cluster's MPIJob is {mpijob_version}, and a CRD's version cannot change without "
            "deleting its jobs; leave out --mpijob-version"
        )
    for other in (each for each in installs if each is not present):
        if _share_jobs(install, other):
            raise click.ClickException(
                f"Deployment {other.namespace}/{other.name} already serves some of these jobs, and "
                f"two controllers would fight over them. Upgrade or uninstall it{flag_for(other)}"
            )
    return install


def as_options(installed: Installed) -> Install:
    settings = installed.settings
    is_named_for_it = installed.name == install_name(settings.namespace)
    install = Install(
        namespace=installed.namespace,
        # A --namespace that was added by hand stays among the arguments, and renames nothing.
        watch_namespace=settings.namespace if is_named_for_it else None,
        # The default image names the release, so an upgrade moves on to its own default.
        image=None if Install.is_default_image(installed.image) else installed.image,
        replicas=installed.replicas or 1,
        webhook=installed.has_webhook,
        schemes=settings.schemes,
        trainjob=settings.trainjob,
        requests=installed.requests,
    )
    ours = arguments_of(install)
    return replace(install, more_arguments=tuple(a for a in installed.arguments if a not in ours))


def flag_for(installed: Installed) -> str:
    """The end of a sentence, with the flag that makes a command mean that install."""
    watched = as_options(installed).watch_namespace
    if installed.name != install_name(watched):
        return " by the tool that applied it"
    return f" with --watch-namespace={watched}" if watched else " without --watch-namespace"


def _share_jobs(one: Install, other: Installed) -> bool:
    watched = {one.watch_namespace, other.settings.namespace}
    return (None in watched or len(watched) == 1) and bool(_kinds(one) & _kinds(as_options(other)))


def _kinds(install: Install) -> set[str]:
    return {kind.name for kind in install.kinds}
