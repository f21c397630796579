"""Python imports this at every start. It hides how it was found, and then starts the probe.

It is found in either of two ways, because each can fail:

- As `sitecustomize` on PYTHONPATH, unless a command replaces that variable.
- As `usercustomize` in the user's site-packages, which PYTHONUSERBASE has moved to the agent's
  folder. Most virtual environments ignore those.

Python 2.7 must be able to run this file, so it has no annotations and no newer syntax.
"""

# pathlib and contextlib would slow down every start.
# ruff: noqa: PTH100, PTH109, PTH115, PTH118, PTH120
# mypy: allow-untyped-defs, allow-untyped-calls

import os
import site
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
# A usercustomize is in lib/python3.X/site-packages.
_AGENT = _FOLDER if __name__ == "sitecustomize" else _FOLDER.rsplit("/", 3)[0]


def _restore_user_site():
    """Puts the packages from `pip install --user` where they would have been."""
    if os.environ.get("PYTHONUSERBASE") != _AGENT:
        return
    del os.environ["PYTHONUSERBASE"]
    ours, site.USER_BASE, site.USER_SITE = site.USER_SITE, None, None
    # Up to Python 3.6, `site` takes the folder from sysconfig's cache.
    sysconfig = sys.modules.get("sysconfig")
    if sysconfig and sysconfig._CONFIG_VARS:
        sysconfig._CONFIG_VARS["userbase"] = sysconfig._getuserbase()
    before = sys.path[:]
    site.addusersitepackages(set(before))
    if ours in before:
        added = [each for each in sys.path if each not in before]
        index = before.index(ours)
        sys.path[:] = before[:index] + added + before[index + 1 :]


def _restore_python_path():
    """Takes the agent off this process's path, and keeps it on the path of its children."""
    entries = os.environ["PYTHONPATH"].split(":") if os.environ.get("PYTHONPATH") else []
    was_empty = os.environ.pop("TRAINWARDEN_PYTHONPATH_WAS_EMPTY", None)
    if was_empty and _AGENT in entries and set(entries) != {_AGENT}:
        # Without us, `PYTHONPATH=$PYTHONPATH:/src` leaves an empty entry: the working directory.
        entries[entries.index(_AGENT)] = ""
        if _AGENT in sys.path and os.getcwd() not in sys.path[: sys.path.index(_AGENT)]:
            sys.path[:] = [each for each in sys.path if each != os.getcwd()]
            sys.path[sys.path.index(_AGENT)] = os.getcwd()
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _AGENT]
    os.environ["PYTHONPATH"] = ":".join([_AGENT] + [each for each in entries if each != _AGENT])


def _leads_to(path, target):
    try:
        return os.readlink(path) == target
    except OSError:
        return False


def _check_log_paths():
    """Keeps the probe's records out of a file that a script has put in place of our descriptor."""
    for name, standard in (("TRAINWARDEN_OUT", "1"), ("TRAINWARDEN_LOG", "2")):
        path, target = os.environ.get(name), os.environ.get(name + "_TARGET")
        if name + "_OF_SSHD" in os.environ:
            os.environ[name] = os.environ[name + "_OF_SSHD"]
        elif path and target:
            shared = (path, os.path.join(os.path.dirname(path), standard))
            # After a change of user, only a descriptor that is already open can be written to.
            usable = [each for each in shared if os.access(each, os.W_OK)]
            usable.append("/proc/self/fd/" + standard)
            found = (each for each in usable if _leads_to(each, target))
            os.environ[name] = next(found, os.devnull)


def _run_the_hidden_one():
    """Imports the next module of our name on the path. Its errors reach `site`, as without us."""
    module = sys.modules.pop(__name__)
    # Python 2 empties a module as soon as nothing refers to it.
    sys.modules["_trainwarden_loader"] = module
    try:
        __import__(__name__)
    except ImportError as error:
        if str(error).replace("'", "") != "No module named " + __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, module)


def _start_probe():
    if sys.version_info >= (3, 8):  # noqa: UP036
        _check_log_paths()
        sys.path.insert(0, _AGENT)
        try:
            __import__("trainwarden_probe").start()
        finally:
            sys.path.remove(_AGENT)


def _try(step):
    try:  # noqa: SIM105
        step()
    except (Exception, SystemExit):
        pass


_try(_restore_user_site)
_try(_restore_python_path)
try:
    # If this file were still on the path, it would import itself without end.
    if _FOLDER not in sys.path:
        _run_the_hidden_one()
finally:
    _try(_start_probe)
