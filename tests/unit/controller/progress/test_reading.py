"""What one log says of its training. The recorded logs are as containerd stores them."""

import json
import random
from datetime import timedelta
from functools import reduce
from pathlib import Path

import msgspec
import pytest

from controller.api.progress import Checkpoint, NonFiniteLoss, Notice, Progress
from controller.logs.errors.report import read_log
from controller.logs.lines import RawLine, lines_of
from controller.logs.progress.ends import latest_progress
from controller.logs.progress.merging import merged
from controller.logs.progress.reading import LogProgress, Place, read_progress
from tests.support.container_log import ContainerLog
from tests.support.observations import at
from tests.support.progress import bar, record, transformers_log

RECORDED = Path(__file__).parent / "recorded"
ALL = {"tailLines": 10**6, "limitBytes": 10**9}


def read(*texts, has_start=True, every=10):
    lines = [RawLine(at(every * number), text) for number, text in enumerate(texts)]
    return read_progress(lines, has_start=has_start)


def gist(found):
    return found and (found.step, found.seen.total_steps, found.seen.loss)


def ranges(found):
    return [(each.first_step, each.last_step) for each in found.seen.stretches]


def recorded(name):
    return lines_of((RECORDED / f"{name}.log").read_bytes())


@pytest.mark.parametrize(
    ("name", "expected", "steps"),
    [
        ("transformers-crashed", (27, 40, "2.887"), (0, 27)),
        ("transformers-resumed", (40, 40, "2.651"), (20, 40)),
        ("transformers-resumed-verbose", (40, 40, "2.651"), (20, 40)),
        ("lightning-tqdm", (18, None, "0.375"), (0, 18)),
        ("lightning-rich", (18, 18, "1.181"), (18, 18)),
    ],
)
def test_a_recorded_log(name, expected, steps):
    found = read_progress(recorded(name), has_start=True)
    assert (gist(found), ranges(found)) == (expected, [steps])


def test_only_a_scripts_own_bar_may_count_afresh_after_a_resume():
    own = read(*(bar(n, 40, postfix="loss=0.5") for n in range(5)), every=1)
    of_transformers = read_progress(recorded("transformers-crashed"), has_start=True)

    assert [e.seen.stretches[0].may_count_afresh for e in (own, of_transformers)] == [True, False]


def test_each_loss_of_transformers_gets_its_step_and_the_rate_ignores_the_resume():
    found = read_progress(recorded("transformers-resumed-verbose"), has_start=True)

    assert found.seen.losses == ((25, 2.887), (30, 2.773), (35, 2.693), (40, 2.651))
    assert 7 < found.rate < 10  # Its bar says 170 and then 15.
    assert found.seen.stretches[0].resumed_from == Checkpoint(20, "out/checkpoint-20")
    assert found.seen.checkpoint == Checkpoint(40, "out/checkpoint-40")


@pytest.mark.parametrize("name", ["transformers-crashed", "transformers-resumed"])
def test_at_no_moment_is_an_evaluation_or_a_shard_taken_for_the_training(name):
    lines = recorded(name)
    seen = [read_progress(lines[:end], has_start=True) for end in range(2, len(lines))]

    assert {each.seen.total_steps for each in seen} == {40}
    steps = [each.step for each in seen if each.step]
    assert steps == sorted(steps) and steps[0] >= 20


@pytest.mark.parametrize("step", [400, 470, 630, 1990])
def test_the_lines_of_the_loss_show_the_step_while_the_bar_is_held_back(step):
    log = transformers_log(step, total=2000, logging_steps=10)

    found = latest_progress(lambda depth: lines_of(log.read(depth.query)), at(0))

    assert gist(found) == (step, 2000, f"{1000 / step:.4g}")
    assert found.seen.losses[-1] == (step, float(found.seen.loss))
    assert found.remaining(2000, at(step)) == pytest.approx(2000 - step, rel=0.02, abs=2)


def test_until_its_bar_shows_transformers_has_a_loss_and_no_step():
    log = transformers_log(50, total=2000, logging_steps=10)
    assert gist(read_progress(lines_of(log.read(ALL)), has_start=True)) == (None, None, "20")


def test_a_bar_that_is_stored_long_after_it_stopped_keeps_its_times():
    log = transformers_log(500, total=2000, logging_steps=1000)
    log.write(at(1100), "Received SIGTERM\n")

    [stretch] = read_progress(lines_of(log.read(ALL)), has_start=True).seen.stretches

    assert (stretch.first_step, stretch.last_step) == (0, 500)
    assert abs((stretch.last_step_at - at(500)).total_seconds()) <= 1


MEGATRON = (
    " [2030-01-01 12:00:00] iteration {:8d}/    1000 | consumed samples:          640 | elapsed "
    "time per iteration (ms): 912.3 | learning rate: 1.500000E-04 | global batch size:    64 | "
    "lm loss: {:.6E} | loss scale: 1.0 | grad norm: 1.2 | number of nan iterations:   0 |"
)
TITAN = "[titan] - root - INFO - \x1b[31mstep: {:2}  \x1b[32mloss: {:8.5f}  \x1b[33mgrad_norm: 1.2"
KERAS = "\b\b\r\x1b[1m{:3}/100\x1b[0m \x1b[32m━━\x1b[0m \x1b[1m2s\x1b[0m 20ms/step - loss: {}"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["step 10/500 loss 0.3"], (10, 500, "0.3")),
        (["[3,0]<stdout>: Step 1,200 of 5,000: train_loss=1e-3"], (1200, 5000, "0.001")),
        (["step 250: train loss 1.9, val loss 2.0"], (250, None, "1.9")),
        (["step 1", "step 2", "step 3"], (3, None, "")),
        (["Epoch [2/10], Step [30/100], Loss: 0.5"], (130, 1000, "0.5")),
        (["epoch 3 step 1230/5000 loss 2"], (1230, 5000, "2")),
        (["epoch 1/9 step 90/900 loss 3", "epoch 2/9 step 110/900 loss 2"], (110, 900, "2")),
        (["epoch 0 step 90 loss 3", "epoch 1 step 10 loss 2"], (100, None, "2")),
        (["Epoch 3/10 loss 0.25"], (None, None, "0.25")),
        (
            [MEGATRON.format(10, 7.5), " validation loss at iteration 20 | lm loss value: 9.0 |"],
            (10, 1000, "7.5"),
        ),
        (
            ["sequence length 8, total steps 90 (warmup 2)", TITAN.format(10, 8.1)],
            (10, 90, "8.1"),
        ),
        ([TITAN.format(10, 8.1), "validate step: 20  loss:  3.0000"], (10, None, "8.1")),
        (["Epoch 2/10", KERAS.format(1, 0.9) + KERAS.format(45, 0.7)], (145, 1000, "0.7")),
        (["Epoch 2/2", KERAS.format(100, 0.7), KERAS.format(9, 5.0)], (200, 200, "0.7")),
        (["Epoch 3/4", "100/100 - 2s - 20ms/step - loss: 0.5 - val_loss: 1"], (300, 400, "0.5")),
        (["Epoch 1/4", " 7/50 [=>............] - ETA: 3s - loss: 0.5"], (7, 200, "0.5")),
        ([bar(450, 1000, name="Training", postfix="loss=0.69")], (450, 1000, "0.69")),
        (["\r450it [01:30,  5.00it/s, loss=0.69]"], (450, None, "0.69")),
        ([bar(450, 1000)], (450, 1000, "")),
        ([bar(9, 9), bar(3, 500)], (3, 500, "")),
        ([bar(500, 500), bar(9, 9)], (500, 500, "")),
        ([bar(50, 50) + bar(0, 50) + bar(7, 50)], (57, None, "")),
        (["Epoch 3/4", bar(0, 50) + bar(7, 50)], (107, 200, "")),
        ([bar(7, 50, name="Epoch 3", postfix="v_num=1, val_loss=9")], (157, None, "")),
        ([bar(2, 4, name="Epoch"), bar(7, 50, name="Iteration") + "\x1b[A"], (107, 200, "")),
    ],
)
def test_the_usual_lines(lines, expected):
    assert gist(read(*lines)) == expected


@pytest.mark.parametrize(
    "line",
    [
        bar(2, 4, name="Loading checkpoint shards"),
        bar(2, 4, name="Fetching 4 files"),
        bar(2, 4, name="Evaluating", postfix="loss=1"),
        bar(2, 4, name="Validation DataLoader 0"),
        bar(2, 4) + "\x1b[A",
        "\rMap:  45%|####  | 450/1000 [00:01<00:01, 450.00 examples/s]",
        "\rGenerating train split: 450 examples [00:01, 450.00 examples/s]",
        "\rmodel.safetensors:  45%|####  | 450M/1.00G [00:01<00:01, 450MB/s]",
        "0/1000 [00:01<00:01, 4.00it/s]",
        KERAS.format(9, 5.0),
        "Step 2/5: installing packages",
        "max_steps = 1000, save every 50 steps",
        "time/step: 12",
        "    loss = 1 / x",
        "4 packets transmitted, packet loss: 0%",
        "{'eval_loss': '2.9', 'epoch': '0.3'}",
        "[trainwarden] " + json.dumps({"event": "progress", "source": "lightning", "step": -1}),
    ],
)
def test_what_is_no_progress(line):
    assert read(line) is None


@pytest.mark.parametrize(("later_step", "resumed_at"), [(282, 200), (204, 201)])
def test_only_fast_steps_can_pass_before_a_resumed_bar_is_redrawn(later_step, resumed_at):
    redraws = ((0, 0, "?"), (202, 0, "999.00"), (later_step, 10, "9.00"))
    line = "".join(f"\r 9%|#| {n}/400 [00:{s:02}<?, {rate}it/s]" for n, s, rate in redraws)
    assert ranges(read(line)) == [(resumed_at, later_step)]


def test_the_first_step_alone_gives_no_rate():
    assert read(record(1, total=200, trained=0.03)).rate is None


def test_a_count_within_an_unknown_epoch_is_no_step():
    found = read(bar(50, 50, postfix="loss=2") + bar(7, 50, postfix="loss=1"), has_start=False)
    assert gist(found) == (None, None, "1")


def test_checkpoints_and_resumes_are_read_and_masked():
    found = read(
        "  successfully loaded checkpoint from s3://me:hunter2@b/c [ t 0, p 0 ] at iteration 500",
        MEGATRON.format(510, 7.5),
        "  [12:00:00] successfully saved checkpoint from iteration     510 to /c [ t 1/1 ]",
        MEGATRON.format(520, 7.4),
        "saving checkpoint at iteration     520 to /c in torch_dist format",
    )

    assert found.seen.checkpoint == Checkpoint(510, "/c")
    assert found.seen.stretches[0].resumed_from == Checkpoint(500, "s3://me:***@b/c")


def test_torchtitan_names_no_step_in_a_save_and_the_next_one_in_a_resume():
    saved = "Finished saving the checkpoint in 2.00 seconds."
    found = read("Training starts at step 8", TITAN.format(10, 8), saved, TITAN.format(20, 7))
    assert (ranges(found), found.seen.checkpoint) == ([(7, 20)], Checkpoint(10))


def test_a_step_that_goes_back_begins_a_stretch_unless_it_is_only_another_ranks():
    lines = [f"step {step} loss {loss}" for step, loss in enumerate([9, 8, 7, 6, 5], 1)]
    again = ["step 3 loss 4", "step 4 loss 3"]

    restarted = read(*lines, *again)

    assert ranges(restarted) == [(0, 5), (2, 4)]
    assert restarted.seen.losses == ((1, 9), (2, 8), (3, 4), (4, 3))
    assert ranges(read(*lines, *again, every=0.01)) == [(0, 5)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["step 1 loss 2", "step 2 loss nan", "step 3 loss nan"], NonFiniteLoss("nan", 2)),
        ([bar(4, 9, postfix="loss=-inf")], NonFiniteLoss("-inf", 4)),
        (["{'loss': '0', 'grad_norm': 'nan', 'epoch': '1'}"], NonFiniteLoss("nan")),
        (["{'loss': '2.5', 'grad_norm': 'nan', 'epoch': '1'}"], None),
        (["step 1 loss 2 val_loss nan", "step 2 loss information"], None),
        ([record(7, loss="nan")], NonFiniteLoss("nan", 7)),
    ],
)
def test_a_loss_that_is_not_finite(lines, expected):
    seen = read(*lines).seen
    assert (seen.first_non_finite, seen.has_diverged) == (expected, bool(expected))


def test_the_agents_last_record_wins_and_its_text_is_masked():
    saved = {"step": 120, "path": "/c?token=hunter2", "by_agent": True}
    notice = "[trainwarden] " + json.dumps(
        {"event": "notice", "reason": "NotCovered", "detail": "x"}
    )
    lines = [
        record(110, first_step=100, total=500, loss="0.5", trained=10),
        "step 999/1000 loss 7",
        notice,
        record(123, first_step=100, total=500, trained=23, age=17, saving=2, checkpoint=saved),
        notice,
    ]
    log = "".join(f"{at(10 * n).isoformat()} {line}\n" for n, line in enumerate(lines))

    report = read_log(log.encode(), exit_code=1)

    found, [stretch] = report.progress, report.progress.seen.stretches
    assert (gist(found), found.by_agent, found.rate) == ((123, 500, "0.5"), True, 1)
    assert (stretch.began_at, stretch.last_step_at, stretch.saving_seconds) == (at(-10), at(13), 2)
    assert found.seen.checkpoint == Checkpoint(120, "/c?token=***", by_agent=True)
    assert report.notices == (Notice("NotCovered", "x"),)


@pytest.mark.parametrize(("counted", "expected"), [(27, (27, 500, "1")), (5, (20, 500, "1"))])
def test_a_plain_loop_has_the_agents_step_if_it_counts_alike(counted, expected):
    lines = "step 10/500 loss 2", "step 20/500 loss 1", record(counted, source="optimizer")
    assert gist(read(*lines)) == expected


PIECES = [
    *(line.text for path in sorted(RECORDED.iterdir()) for line in recorded(path.stem)),
    *(
        "Epoch 999999/999999",
        "epoch 999999 batch 999999999/999999999 loss 1e999",
        "step 0/0 loss 0",
    ),
    *(bar(0, 1), "\r5/1 [9999999999<?, 0.00s/it]", "\r|5/5 [::::::, 1.00it/s]", KERAS.format(0, 1)),
    *("Epoch 0", "Training starts at step 0", "Saved checkpoint", "step 5 loss 1", "step 1 loss 2"),
    *(record(0), record(10**12, trained=1e9, age=1e9, rate=1e-300), record(3, source="optimizer")),
    record(4, source="sdk", metrics={"password": "hunter2", "": ""}, loss="x"),
]


@pytest.mark.parametrize("seed", range(6))
def test_any_lines_give_progress_that_can_be_stored_and_that_stops_changing(seed):
    """A merge that changed the state each time would make the controller write without end."""
    dice = random.Random(seed)

    def reading():
        texts = dice.choices(dice.sample(PIECES, 6), k=dice.randrange(12))
        times = sorted(dice.randrange(99) for _ in texts)
        lines = [RawLine(at(second), text) for second, text in zip(times, texts, strict=True)]
        found = read_progress(lines, has_start=dice.random() < 0.5) or LogProgress()
        assert "hunter2" not in repr(found)
        return found.placed(Place(1, timedelta(), at(0))).seen

    for _ in range(150):
        readings = reading(), reading()
        settled = reduce(merged, readings * 3, Progress())
        assert reduce(merged, readings, settled) == settled
        assert msgspec.json.decode(msgspec.json.encode(settled), type=Progress) == settled


@pytest.mark.parametrize(
    "piece", ["\r", "1", "loss ", "step 1", "\r1/2 [00:01, 1.00it/s]", "\r   "]
)
def test_the_largest_log_of_one_repeated_piece(piece):
    """A pattern that took quadratic time would run into the test's timeout."""
    log = ContainerLog()
    for second in range(20):
        log.write(at(second), piece * (100_000 // len(piece)) + "\n")
    found = read_progress(lines_of(log.read(ALL)), has_start=True)
    assert found is None or found.step == 1
