"""Makes one short, masked line of what an error says."""

from collections.abc import Sequence

from controller.logs.lines import lazy_regex
from controller.masking import mask

_MAX_PART = 2000
# Text that every error of a library has. It is removed, since it would push out the cause.
_BOILERPLATE = lazy_regex(
    # The place in a library's C++ source or graph.
    r"\[(?:enforce fail at )?[\w./+-]{1,300}\.(?:cc|cpp|h):\d{1,6}\] (?:\. )?"
    r"|\{\{function_node [^}]{1,300}+\}\} |(?<=NCCL error) in: \S{1,300}:\d{1,6}(?=,)"
    r"|\[PG [^\]]{1,100}+\] |<[\w.]{1,100}+ object at 0x[0-9a-f]{1,16}+>[,:] "
    # Advice that is given whatever the cause.
    r"| \(run with NCCL_DEBUG=\w{1,10}+ for details\)|, NCCL version [\d.]{0,20}\d"
    r"| - please report this issue to the NCCL developers"
    r"| Did you run some \w{1,4} functions before calling \w{1,20}\(\) that might [^?]{1,40}+\?"
    r"| \[repeated \d{1,7}x across cluster\].{0,300}"
)


def one_line(parts: Sequence[str], limit: int) -> str:
    """At most `limit` characters, of which every part gets a fair share."""
    texts = [_cleaned(part) for part in parts]
    texts[:-1] = [text.removesuffix(".") for text in texts[:-1]]
    room = limit
    # The shortest come first, so that the room that they leave goes to the longer ones.
    for left, index in enumerate(sorted(range(len(texts)), key=lambda each: len(texts[each]))):
        share = room // (len(texts) - left)
        if len(texts[index]) > share:
            texts[index] = f"{texts[index][: share - 1]}…"
        room -= len(texts[index])
    return "".join(texts)


def _cleaned(text: str) -> str:
    # To join two lines, or to take text out of one, may put a secret next to its label.
    return mask(_BOILERPLATE().sub("", mask(" ".join(text.split()))[:_MAX_PART]))
