"""The rules of graph capture, with the vendor's status codes."""

import concurrent.futures
import ctypes

import numpy as np
import pytest
from support.simulator_abi import Refused

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
INVALIDATED = 507903
ONES = np.ones(16, np.float32)


def begin(card, mode=GLOBAL):
    card.acl.check(card.acl.aclmdlRICaptureBegin(card.stream, mode))


def end(card):
    model = ctypes.c_void_p()
    return card.acl.aclmdlRICaptureEnd(card.stream, ctypes.byref(model)), model


def negation(card):
    x = card.put(ONES)
    begin(card)
    card.queue("aclnnNeg", x, x)
    return x, end(card)[1]


def on_another_thread(card, action):
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(lambda: card.acl.aclrtSetDevice(0) or action()).result()


def test_captured_work_runs_only_when_it_is_replayed(card):
    x, model = negation(card)
    for expected in 1, -1, 1:
        card.wait()
        assert card.peek(x, np.float32)[0] == expected
        card.acl.check(card.acl.aclmdlRIExecuteAsync(model, card.stream))


def test_a_graphs_memory_must_outlive_it(card):
    x, model = negation(card)
    card.acl.aclrtFree(x.address)
    card.acl.check(card.acl.aclmdlRIExecuteAsync(model, card.stream))
    with pytest.raises(Refused, match="has been freed"):
        card.wait()


def test_a_graph_belongs_to_a_context_and_cannot_end_while_it_runs(slow_card):
    card, acl = slow_card, slow_card.acl
    _, model = negation(card)
    assert (acl.aclmdlRIExecuteAsync(model, card.stream), acl.aclmdlRIDestroy(model)) == (0, 107037)
    card.wait()
    card.new("aclrtCreateContext", 0)
    assert acl.aclmdlRIExecuteAsync(model, card.new("aclrtCreateStream")) == 107004
    acl.aclrtSetDevice(0)
    assert (acl.aclmdlRIDestroy(model), acl.aclmdlRIExecuteAsync(model, card.stream)) == (0, 107000)


def test_nothing_captured_can_be_awaited(card):
    acl, event = card.acl, card.new("aclrtCreateEventExWithFlag", 2)
    begin(card, RELAXED)
    acl.check(acl.aclrtRecordEvent(event, card.stream))
    assert acl.aclrtSynchronizeEvent(event) == 107028
    assert acl.aclmdlRICaptureBegin(card.stream, RELAXED) == 107027
    assert acl.aclrtSynchronizeStream(card.stream) == 107027
    assert [end(card)[0] for _ in range(2)] == [INVALIDATED, 107029]


@pytest.mark.parametrize(
    ("mode", "elsewhere", "here"),
    [(GLOBAL, 107030, 107030), (THREAD_LOCAL, 0, 107030), (RELAXED, 0, 0)],
)
def test_blocking_copies_follow_the_mode(card, mode, elsewhere, here):
    to = card.malloc(64)
    copy = lambda: card.acl.aclrtMemcpy(to, 64, ONES.ctypes.data, 64, 1)
    begin(card, mode)
    assert (on_another_thread(card, copy), copy()) == (elsewhere, here)
    assert end(card)[0] == (INVALIDATED if here else 0)


def test_only_pinned_memory_is_captured(card):
    to, pinned = card.malloc(64), card.new("aclrtMallocHost", 64)
    begin(card, RELAXED)
    copy = lambda host: card.acl.aclrtMemcpyAsync(to, 64, host, 64, 1, card.stream)
    pageable = -(-np.ones(64).ctypes.data // 64) * 64
    assert (copy(pinned), copy(pageable), end(card)[0]) == (0, 107000, INVALIDATED)


def test_a_capture_ends_on_its_own_thread(card):
    begin(card, THREAD_LOCAL)
    assert on_another_thread(card, lambda: end(card)[0]) == 107038


def test_graphs_use_up_the_cards_queues(card, fresh_acl):
    fresh_acl.aclInit(None)
    card = type(card)(fresh_acl)
    statuses = [begin(card) or end(card)[0] for _ in range(1984)]
    assert statuses == [0] * 1983 + [207008]
