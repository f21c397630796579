"""How ranks agree through their store, in any order and however far one runs ahead."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.agent_modules import agent_module

peers, resume, ledgers = map(agent_module, ("peers", "resume", "ledger"))


def joined(store, world, ranks=None):
    found = [peers.Peers(store, rank, world, f"from {rank}") for rank in ranks or range(world)]
    for each in found * 2:
        each.join()
    return found


def at_once(function, ranks):
    with ThreadPoolExecutor(len(ranks)) as threads:
        return list(threads.map(function, ranks))


@pytest.mark.parametrize("seed", range(30))
def test_all_ranks_save_at_one_step_whichever_runs_ahead(seed):
    chance, ranks = random.Random(seed), joined(peers.LocalStore(), 4)
    steps, saved_at, wish_at = [0] * 4, {}, chance.randrange(300)
    for tick in range(100_000):
        if tick == wish_at:
            chance.choice(ranks).wish()
        # A rank that has come to the save waits there for the others.
        rank = chance.choices(range(4), weights=[1, 1, 3, 20])[0]
        if rank not in saved_at:
            steps[rank] += 1
            if ranks[rank].check(steps[rank] * chance.uniform(0.01, 0.0101)) == peers.SAVE:
                saved_at[rank] = steps[rank]
        if len(saved_at) == 4:
            break

    assert len(saved_at) == 4
    assert len(set(saved_at.values())) == 1
    assert all(each.check(1e9 + n) != peers.SAVE for each in ranks for n in range(50))


@pytest.mark.parametrize(
    ("cost", "steps", "seconds", "expected"),
    [
        (0.0005, 1, 3.0, 1),
        (0.0005, 8, 0.16, 10),
        (0.002, 32, 0.64, 40),
        (0.0005, 1, 0.001, 2),
        (1.0, 100, 2.0, 100),
    ],
    ids=["slow steps", "20 ms steps", "a dear store", "a burst", "a store that hiccups"],
)
def test_checks_are_as_far_apart_as_their_cost_requires(cost, steps, seconds, expected):
    assert peers.steps_to_next_check(cost, steps, seconds) == expected


def test_no_save_is_decided_while_a_rank_is_missing_or_has_left():
    store = peers.LocalStore()
    [first] = joined(store, 2, ranks=[0])
    first.wish()
    assert first.check(0) == peers.INCOMPLETE

    [second] = joined(store, 2, ranks=[1])
    assert first.are_complete()
    assert second.check(0) == peers.INCOMPLETE
    second.leave()
    assert not first.are_complete()


def test_a_gathering_gives_all_the_same_values():
    ranks = joined(peers.LocalStore(), 3)

    found = at_once(lambda each: each.gather("a", each.rank, list, 30, bool), ranks)

    assert found == [[0, 1, 2]] * 3


def test_a_rank_that_comes_too_late_learns_that_the_others_gave_up():
    early, late = joined(peers.LocalStore(), 2)

    assert early.gather("a", 1, list, 0, bool) is None
    assert late.gather("a", 1, list, 0, bool) is None


@pytest.mark.parametrize("earlier", [(0, 1, 2), (0, 2), (1,)])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_ranks_agree_in_a_store_that_an_earlier_start_has_used(tmp_path, earlier, order):
    store, ledger = peers.LocalStore(), ledgers.Ledger(tmp_path / "uid/key")
    (file := tmp_path / "checkpoint").write_text("weights")
    ledger.add(ledgers.Entry("id", 5, str(file), files=ledgers.files_of(file)))
    # Some ranks of that start crashed before they joined, while the others waited for them.
    for each in joined(store, 3, earlier):
        each.wish()
        store.set(f"trainwarden/3/0/offer/{each.rank}", '["/elsewhere", [], []]')
        each.arrive("offer")
    ranks = [peers.Peers(store, rank, 3) for rank in order]

    def start(each):
        each.join()
        return resume.agree(each, ledger, resume.Choice())[1].entries[0].path

    assert list(map(Path, at_once(start, ranks))) == [file] * 3
    assert [each.check(0) for each in ranks] == [peers.GO_ON] * 3
