"""Tells apart the kinds of line that are not errors."""

from controller.logs.lazy_regex import lazy_regex
from controller.logs.lines import Line

_WARNING = lazy_regex(
    r"(?i:\bwarn(?:ing)?\b)|Warning:|^\[?W\d{3,4} |^\[W |^[\d:. -]{19,30}: W "
    r"|(?i:\b(?:retrying|will retry|skipping|ignoring|falling back)\b)"
)
# What libraries and launchers write by themselves, also while a program is going down.
_LIBRARY = lazy_regex(
    r"[-=*]{5}|wandb:|\[(?:proxy:|mpiexec@)|\[?[IWEF]\d{3,4} |[\d:. -]{19,30}: [IWEF] "
    r"| ?\[[\w.-]{1,253}+:\d{1,8}\] |\S{1,100}+ \[\d{1,3}\] NCCL "
)
_STEP = lazy_regex(
    r"(?i)(?<![a-z])(?:step|epoch|iter|iteration|batch|loss)\W{0,4}\d|\d(?:it/s|s/it|m?s/step)"
)
_SAVE = lazy_regex(r"(?i)sav(?:ed|ing)")
_GOING_DOWN = lazy_regex(r"(?i)sav(?:ed|ing)|fail|error|abort|exit|stopp|crash|interrupt")


def is_warning(line: Line) -> bool:
    """True if the line calls itself a warning, or says that the program carries on."""
    return bool(_WARNING().search(line.text))


def is_own_output(line: Line) -> bool:
    """True if the program itself seems to have printed the line."""
    is_continuation = not line.text or line.text.startswith((" ", "frame #"))
    return not (is_continuation or is_from_library(line) or is_warning(line))


def is_from_library(line: Line) -> bool:
    """True if the line begins as a native library's or a launcher's messages do."""
    return bool(_LIBRARY().match(line.text))


def is_progress(line: Line) -> bool:
    """True if the line reports a step of training."""
    return bool(_STEP().search(line.text)) and not _GOING_DOWN().search(line.text)


def is_save(line: Line) -> bool:
    """True if the line reports a checkpoint of some step."""
    return bool(_SAVE().search(line.text) and _STEP().search(line.text))
