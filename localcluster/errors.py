"""What a local cluster raises. Every message is fit to show to a user."""


class ClusterError(Exception):
    """The cluster could not do what was asked."""


class Unavailable(ClusterError):
    """This machine lacks something: a privilege, a kernel feature, or a way to get a package."""
