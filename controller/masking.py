"""Hides what looks like a credential in tenants' text.

Text is masked as it enters, before anything can cut or store it: a pod's messages when the pod is
decoded, a log when it is split into lines, and an event when it is read. A secret of no known
shape and with no label gets through.

Each pattern takes linear time, and is compiled only once some text has a word that it needs.
"""

import re
from functools import cache

HIDDEN = "***"

_ESCAPE_CODE = (
    r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]?|\][^\x07\x1b\n]*+|[()][A-Z0-9]|[@-_78])"
    # A colour as `repr` or JSON spells it out.
    r"|\\(?:x1b|u001b|033)\[[0-9;]{0,32}+m"
)

_KEY_MARKER = r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_KEY_LINE = r"[A-Za-z0-9+/=]{40,}+"
_LAST_KEY_LINE = r"(?<!\S)[A-Za-z0-9+/=]++(?=\s*+\Z)"

# A word may also begin after a spelt-out line break, or after an escape in a URL.
_WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
# Between two words of a command, as a shell, Python or JSON prints it.
_GAP = r"(?:\\?[\"'],[ ]?\\?[\"']|[ \t]{1,8}+[\"']?)"
_ARGUMENT = r"[^\s\"'\\\]]++"
_SAME_COMMAND = r"[^\n;&|]{0,200}?"

# Each row has lower-case words, one of which the text must hold, and a pattern. Its group 1 is
# the label, which stays, and the rest of the match is the secret.
_RULES: tuple[tuple[tuple[str, ...], str], ...] = (
    (("akia", "asia"), r"()(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    (("hf_", "api_org_"), r"()(?:hf|api_org)_[A-Za-z0-9]{30,}+"),
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"()gh[pousr]_[A-Za-z0-9]{30,}+"),
    (
        ("github_pat_", "wandb_v1_", "glpat-", "xox", "ya29.", "nvapi-"),
        r"()(?:github_pat_|wandb_v1_|glpat-|xox[abeprs]-|ya29\.|nvapi-)[\w-]{20,}+",
    ),
    (("aiza",), r"()AIza[\w-]{35,}+"),
    (("sk-",), rf"(){_WORD_START}sk-(?=[\w-]{{0,60}}?[A-Za-z0-9]{{20}})[\w-]++"),
    (("eyj",), rf"(){_WORD_START}eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+(?:\.[\w-]*+)?"),
    # The password may itself hold an @, so it runs to the last one before the path.
    (("://",), r"(://[^\s/:@]{0,256}+:)[^\s/]{1,2048}(?=@)"),
    # A long user name with no password is a token, as Git hosts take them.
    (("://",), r"(://)[\w-]{20,}+(?=@)"),
    (
        ("=",),
        r"([?&;](?i:(?:x-amz-|x-goog-)?"
        r"(?:signature|sig|credential|security-token|awsaccesskeyid|key|token))=)[^\s&\"'<>]++",
    ),
    (
        ("authorization",),
        r"(?i)(authorization\\?[\"']?[ \t]{0,8}[:=,][ \t]{0,8}b?\\?[\"']?"
        r"(?:bearer|basic|token|digest|negotiate|apikey)[ \t]{1,8})[^\s\"'\\]++",
    ),
    (("bearer",), r"(?i)(\bbearer[ \t]{1,8})(?=[a-z]{0,64}+[0-9._-])[\w.~+/=-]{12,}+"),
    (("cookie",), r"(?i)((?:set-)?cookie[\"']?: [\"']?)(?=[\w-]{1,64}+=)[^\n\"']++"),
    # A W&B key has the shape of a commit hash, so only the words before it mark it as a key.
    (
        ("wandb",),
        r"(?i)(wandb(?:[^\n]{0,40}?(?:login|key)[^\n]{0,20}?|[\w-]{0,20}+[ \t=:,\"'\\]{1,8}+))"
        r"\b(?:local-)?[0-9a-f]{40}\b",
    ),
    # These commands take a secret with no option, or with one whose name does not say so.
    (
        ("wandb",),
        rf"(\bwandb{_GAP}login(?:{_GAP}(?:--host{_GAP}|--){_ARGUMENT}){{0,4}}+{_GAP})"
        rf"(?!(?:to|or|and|first|failed|with|in)\b|[$<\[`&|;]){_ARGUMENT}",
    ),
    (("login",), rf"(\blogin\b{_SAME_COMMAND}[ \"']-p(?:{_GAP}|=)){_ARGUMENT}"),
    (("sshpass",), rf"(\bsshpass{_GAP}-p{_GAP}?){_ARGUMENT}"),
    (("mysql",), rf"(\bmysql{_SAME_COMMAND}[ \"']-p){_ARGUMENT}"),
    (("redis-cli",), rf"(\bredis-cli{_SAME_COMMAND}[ \"']-a{_GAP}){_ARGUMENT}"),
    (
        ("curl",),
        rf"(\bcurl{_SAME_COMMAND}[ \"'](?:-u|--user)(?:{_GAP}|=)[^\s:]{{0,256}}+:){_ARGUMENT}",
    ),
    (("aws_se",), rf"(\bset{_GAP}aws_(?:secret_access_key|session_token){_GAP}){_ARGUMENT}"),
)

_LABEL_WORDS = ("pass", "_pwd", "secret", "token", "credential", "authorization", "key")
_ASSIGNMENT = (
    r"(?i)(?=[pstcalhw_])(?P<key>password|passwd|passphrase|_pwd|_pass|secret|token|credentials?"
    r"|authorization|(?-i:_KEY)"
    r"|(?:api|access|secret|private|account|auth|license|hf|wandb)[_-]?key(?:_base)?)"
    # The first is a variable of a pod, as the API server quotes it.
    r"(?P<operator>\\?[\"'],[ ]?\\?[\"']?value\\?[\"']?:[ ]?"
    r"|\\?[\"']?\]?[ \t]{0,8}[:=][ \t]{0,8}|[ \t]{1,8}+|\\?[\"'],[ ]?)"
)
_VALUE = (
    r"b?\"(?P<double>[^\"\n]*+)|b?'(?P<single>[^'\n]*+)|\\\"(?P<escaped>[^\"\\\n]*+)"
    r"|(?P<bare>[^\s\"']++)"
)
# A tokenizer's special tokens, and counts per token.
_NOT_A_SECRET_TOKEN = (
    r"(?i)(?:^|[_-])(?:[be]os|pad|unk|sep|cls|mask|start|end|stop|next|last|first|per|max|min|num"
    r"|image|special|new)[_-]$"
)
_NOT_A_SECRET_VALUE = (
    r"(?i)(?:none|null|true|false|bearer|basic|token|\*++)[,;)}\]]*+$|--"
    # A placeholder, or code that refers to a secret.
    r"|<\w++>|\$?\{\w++\}|\$\(?(?-i:[A-Z_]++)\b|[=\[{]$|\{[\"']"
    r"|(?:os|args|self|config|cfg)\.[a-z_]"
    # What the API server says of a field.
    r"|(?-i:Forbidden:|Required|Invalid|Unsupported)$"
)
# What comes before the label where a colon is followed by a reason, as in "failed to fetch
# anonymous token: unexpected status".
_FAILED_TO = r"(?i)(?:(?:failed to|unable to|cannot|error [a-z]+ing)[a-z ]*|argument [\w-]+)$"


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def mask(text: str) -> str:
    """The text with `***` for each credential, and without colours. It has as many lines as before.

    Mask before cutting, because half a token would not be recognised.
    """
    text = without_escape_codes(text)
    lowered = text.lower()
    if "private key" in lowered:
        text = _mask_private_keys(text)
    for words, pattern in _RULES:
        if any(word in lowered for word in words):
            text = _regex(pattern).sub(rf"\1{HIDDEN}", text)
    return _mask_assignments(text) if any(word in lowered for word in _LABEL_WORDS) else text


def without_escape_codes(text: str) -> str:
    """Colours and control characters, which would part a secret from its label, are dropped."""
    if text.isprintable() and "\\" not in text:
        return text
    return _regex(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]++").sub("", _regex(_ESCAPE_CODE).sub("", text))


def _mask_private_keys(text: str) -> str:
    """A log's tail may have only one of a key's two markers."""
    parts = _regex(_KEY_MARKER).split(text)
    markers = ["", *parts[1::2], ""]
    masked = []
    for before, between, after in zip(markers, parts[::2], markers[1:], strict=False):
        if before == "BEGIN" and after == "END":
            masked.append(_regex(r".++").sub(HIDDEN, between))
        elif before == "BEGIN":
            masked.append(_regex(_KEY_LINE).sub(HIDDEN, between))
        elif after == "END":
            without_last = _regex(_LAST_KEY_LINE).sub(HIDDEN, between)
            masked.append(_regex(_KEY_LINE).sub(HIDDEN, without_last))
        else:
            masked.append(between)
        if after:
            masked.append(f"-----{after} PRIVATE KEY-----")
    return "".join(masked)


def _mask_assignments(text: str) -> str:
    pieces, copied = [], 0
    for label in _regex(_ASSIGNMENT).finditer(text):
        if label.start() < copied:
            continue
        start = label.end()
        # Look only at the value's start. A long value may hold more labels, and reading all of it
        # for each one would take quadratic time.
        preview = _regex(_VALUE).match(text, start, start + 64)
        before = text[max(0, label.start() - 40) : label.start()]
        if not preview or not _is_secret(before, label, preview):
            continue
        value = _regex(_VALUE).match(text, start) or preview
        start, end = value.span(value.lastgroup or 0)
        if value.lastgroup == "bare":
            end = start + max(1, len(value["bare"].rstrip(",;)}]")))
        pieces += [text[copied:start], HIDDEN]
        copied = end
    return "".join([*pieces, text[copied:]])


def _is_secret(before: str, label: re.Match[str], value: re.Match[str]) -> bool:
    """`before` is the text that comes just before the label."""
    key, operator, text = label["key"], label["operator"], value[value.lastgroup or 0]
    start_of_name = _regex(r"[\w-]*+").match(before[::-1])
    prefix = start_of_name[0][::-1] if start_of_name else ""
    is_option = prefix.startswith("-")
    # Without = or : it is prose, unless it is an option on a command line.
    if not (is_option or operator.strip()[-1:] in (":", "=")):
        return False
    if not text or text == HIDDEN or text.endswith(f" {HIDDEN}"):
        return False
    if value.lastgroup == "bare" and _regex(_NOT_A_SECRET_VALUE).match(text):
        return False
    if operator == ": " and before.removesuffix(prefix).endswith("/"):
        return False  # A file's name, and then what is wrong with it.
    is_reason = operator == ": " and text.isalpha() and text.islower()
    if is_reason and not key.lower().startswith("pass") and _regex(_FAILED_TO).search(before):
        return False
    length = len(text.rstrip(",;)}]"))
    if key == "_KEY":
        return length >= 16  # A shorter one is more likely a dictionary's.
    if key.lower() != "token":
        return True
    # Language models' logs are full of short tokens, as in "Unexpected token: foo".
    is_setting = is_option or bool(prefix and key.isupper())
    return (is_setting or length >= 8) and not _regex(_NOT_A_SECRET_TOKEN).search(prefix)
