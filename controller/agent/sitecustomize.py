"""Python imports this at every start. It runs the image's own, and then starts the probe.

Python 2.7 must be able to run this file, so it has no annotations and no newer syntax.
"""

import os
import sys


def _run_the_hidden_one():  # type: ignore[no-untyped-def]
    """Imports the next `sitecustomize` on the path. Its errors reach `site`, as without us."""
    here = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120
    ours = [(i, each) for i, each in enumerate(sys.path) if os.path.abspath(each) == here]  # noqa: PTH100
    for index, _ in reversed(ours):
        del sys.path[index]
    module = sys.modules.pop("sitecustomize")
    # Python 2 empties a module as soon as nothing refers to it.
    sys.modules["_trainwarden_loader"] = module
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if str(error).replace("'", "") != "No module named sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", module)
        for index, entry in ours:
            sys.path.insert(index, entry)


try:
    _run_the_hidden_one()  # type: ignore[no-untyped-call]
finally:
    try:
        if sys.version_info >= (3, 8):  # noqa: UP036
            __import__("trainwarden_probe").start()
    except (Exception, SystemExit):
        pass
