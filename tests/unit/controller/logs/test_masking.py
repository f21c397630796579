"""Credentials are hidden, and the rest of a log is left as it is."""

from string import printable

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from controller.api.state_codec import annotations_of
from controller.logs.errors.report import read_log
from controller.logs.lines import lines_of
from controller.masking import mask
from tests.support import observations as o
from tests.support.jobs import pytorch, role

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "aB3xK9" * 7
HEX = "0f3a9c" * 6 + "77de"
KEY_LINE = ("Mq7/Zt+4" * 8) + "\n"


def marker(word):
    return f"-----{word} RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    "token",
    [
        "AKIA" + "X7" * 8,
        "ASIA" + "X7" * 8,
        *(start + RANDOM for start in ("hf_", "ghp_", "ghs_", "github_pat_", "glpat-", "AIza")),
        *(start + RANDOM for start in ("sk-", "sk-proj-", "sk-ant-api03-", "wandb_v1_", "xoxb-")),
        f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
    ],
)
def test_a_token_of_a_known_shape_needs_no_label(token):
    assert mask(f"cannot log in with '{token}', sorry") == "cannot log in with '***', sorry"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgres://ann:{}@db:5432/runs", "p@ss:w0rd"),
        ("redis://:{}@cache/0", "hunter2"),
        ("git clone https://{}@example.test/a.git", RANDOM),
        ("https://example.test/a?X-Amz-Expires=60&X-Amz-Signature={}&part=1", HEX),
        ("https://example.test/a?sv=2024&sig={} failed", "a%2Fb%3D"),
        ("Authorization: Bearer {}", "letmein"),
        ("{{'Authorization': 'Basic {}', 'Accept': '*/*'}}", "YW5uOnB3"),
        ("sent bearer {} twice", RANDOM),
        ("Cookie: {}", "id=77; theme=dark"),
        ("AWS_SECRET_ACCESS_KEY={} python train.py", f"{RANDOM}/+"),
        ("export WANDB_API_KEY={}", HEX),
        ("+ wandb login {}", HEX),
        ("DB_PASSWORD: {}", "pw"),
        ("password = '{}' is wrong", "two words"),
        ('{{"client_secret": "{}", "id": 7}}', "s3cret"),
        (r"body: {{\"apiKey\": \"{}\"}}", "s3cret"),
        ("Namespace(hub_token={}, lr=0.1)", "abcd1234"),
        ('os.environ["HF_TOKEN"] = "{}"', "abcd1234"),
        ("train.py --api-key {} --lr 3", "s3cret"),
        ("Command '['train', '--password', '{}']' failed", "s3cret"),
        ("SECRET_KEY_BASE={}", "s3cret"),
        ("MYSQL_PWD={}", "s3cret"),
        ("HF_TOKEN={} python a.py", "x"),
        ("OPENAI_KEY={}", RANDOM),
        ("train.py --token {} --lr 3", "x"),
        ("train.py --hf_token={}", "x"),
        ("serve -password   {}", "x"),
        ('["train","--token","{}"]', "x"),
        ("tune.py --wandb-key {}", "x"),
        ("tune.py --report_to_wandb {}", HEX),
        ("['tune.py', '--report_to_wandb', '{}'] exits", HEX),
        ("+ wandb login {}", "x"),
        ("wandb login --relogin --host https://example.test {} && train", "local-abc"),
        ("Command '['wandb', 'login', '{}']' failed", "x"),
        ("docker login -u ann -p {} example.test", "x"),
        ("sshpass -p {} ssh -p 22 host", "x"),
        ("mysql -u ann -p{} runs", "x"),
        ("redis-cli -h cache -a {} ping", "x"),
        ("curl -sS -u ann:{} https://example.test", "x"),
        ("aws configure set aws_secret_access_key {}", "x"),
        ('Invalid value: [{{"name":"DB_PASSWORD","value":"{}"}}]', "x"),
        ('core.EnvVar{{Name:"HF_TOKEN", Value:"{}"}}', "x"),
        (r"b'first line\n{}'", f"sk-{RANDOM}"),
        ("/login?next=a%3D{}", f"hf_{RANDOM}"),
        ("password={}", "$ecret" + "x" * 200),
    ],
)
def test_a_labelled_secret_is_hidden_and_its_label_stays(text, secret):
    assert mask(text.format(secret)) == text.format("***")


@pytest.mark.parametrize(
    "key",
    [
        f"{marker('BEGIN')}\n{KEY_LINE * 3}Zt4=\n{marker('END')}",
        f"{marker('BEGIN')}\n{KEY_LINE * 3}{marker('END')}".replace("\n", r"\n"),
        f"{marker('BEGIN')}\n{KEY_LINE * 3}",
        f"{KEY_LINE * 3}Zt4=\n{marker('END')}",
    ],
    ids=["whole", "in-json", "without-its-end", "without-its-start"],
)
def test_a_private_key_is_hidden(key):
    masked = mask(f"before\n{key}\nKeyError: 'x'")

    assert "Zt" not in masked
    assert masked.count("\n") == key.count("\n") + 2
    assert masked.startswith("before\n")
    assert masked.endswith("\nKeyError: 'x'")


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'token_type_ids'",
        "KeyError: 'HF_TOKEN'",
        "max_tokens=512 num_tokens: 123456789 tokenizer=bert-base-uncased",
        "eos_token='<|endoftext|>', pad_token=[PAD], pad_token_id=50256, ms_per_token=12.345678",
        "hub_token=<HUB_TOKEN>, use_auth_token=True, password=None",
        "load(name, token=args.hub_token)",
        'login(token=os.environ["HF_TOKEN"])',
        "if password == expected:",
        "SyntaxError: invalid token: foo",
        "the secret is missing, and the token has expired",
        f"commit {HEX}, image sha256:{HEX}",
        "https://example.test:8443/a/b@main?page=2",
        "ssh://git@example.test/a.git",
        "task-specific-fine-tuning-of-the-model, hf_hub_download, sk-learn",
        "Bearer authentication is required",
        "PWD=/workspace",
        "train.py --eos_token </s> --max-tokens 5 --token $(HF_TOKEN) --use_wandb true",
        "train.py: error: argument --token: expected one argument",
        "Run `wandb login` first, or use wandb login to sign in",
        "LABEL_KEY=input_ids",
        "mpirun -np 2 ssh -p 2222 host",
        "failed to authorize: failed to fetch anonymous token: unexpected status: 401",
        'MountVolume.SetUp failed for volume "token" : secret "hf-token" not found',
        "couldn't find key password in Secret team/db",
        "spec.volumes[0].secret: Forbidden: may not specify more than 1 volume type",
        "cannot read /var/run/secrets/token: No such file or directory",
        "FileNotFoundError: /var/run/secret: permission denied",
    ],
)
def test_ordinary_text_stays(text):
    assert mask(text) == text


@settings(derandomize=True, database=None, deadline=None, phases=[Phase.generate])
@given(st.text(printable), st.text(printable))
def test_no_text_around_a_token_keeps_it_from_being_hidden(before, after):
    assert RANDOM not in mask(f"{before} hf_{RANDOM} {after}")


STAMP = "2030-01-01T12:00:00.000000000Z"
LEAKS = [
    f"HF_TOKEN=hf_{RANDOM}",
    f"using \x1b[32mhf_{RANDOM}\x1b[0m",
    f"using\x1b[32mhf_{RANDOM[:9]}\x1b[1m{RANDOM[9:]}",
    f"\x1b[1mpassword\x1b[0m: {RANDOM}",
    rf"'\x1b[1mpassword\x1b[0m: {RANDOM}'",
    f"pass\x00word={RANDOM}",
    f"train.py --token {RANDOM}",
    # Each cut that a message gets would fall between the label and the end of the secret.
    f"password={RANDOM * 30} was refused",
]


def is_clean(*values):
    return RANDOM[:6] not in repr(values)


@pytest.mark.parametrize("text", LEAKS)
def test_no_way_of_reading_a_log_shows_a_secret(text):
    log = f"{STAMP} {text}\n{STAMP} ValueError: {text}\n".encode()

    report = read_log(log, exit_code=1)

    assert "***" in report.error.line
    assert is_clean(report, [line.shown for line in lines_of(log)])


@pytest.mark.parametrize("text", LEAKS)
@pytest.mark.parametrize("restart", ["Never", "ExitCode"])
def test_a_termination_message_reaches_no_condition_event_or_annotation_unmasked(text, restart):
    job = o.parsed(pytorch(roles={"Master": role(1, restart)}), status=o.status_of("Running"))

    plan = o.plan_for(job, o.pod("j-master-0", "Failed", o.container(o.exited(137, message=text))))

    assert "***" in o.message(plan)
    assert is_clean(plan.status, plan.events, annotations_of(plan.state, ""))


def test_a_pod_holds_no_secret_in_any_message():
    text = LEAKS[0]
    status = o.container(o.waiting("RunContainerError", text), last=o.exited(1, message=text))
    assert is_clean(o.pod("j-master-0", "Pending", status, init=[status], message=text))


@pytest.mark.parametrize("size", [2048, 4096])
def test_a_message_whose_start_the_kubelet_cut_off_loses_its_first_line(size):
    message = f"{RANDOM} --lr 3\n".ljust(size - 9, ".") + "\nKeyError"

    [status] = o.pod("p", "Failed", o.container(o.exited(1, message=message))).statuses

    assert is_clean(status) and status.last_exit.message.endswith("KeyError")


def test_a_token_that_the_size_of_a_reply_cut_short_is_not_shown():
    [line] = lines_of(f"{STAMP} 10%\r20% with hf_{RANDOM[:20]}".encode())
    assert line.shown == "20% with"


@pytest.mark.parametrize(
    "piece",
    ["wandb login ", "wandb login --a ", "login ", "curl -u ", "mysql ", "--token ", "_KEY", "sk-"],
)
def test_a_repeated_label_takes_linear_time(piece):
    """A pattern that took quadratic time would run into the test's timeout."""
    assert mask(piece * (256 * 1024 // len(piece)) + "\nend").endswith("\nend")
