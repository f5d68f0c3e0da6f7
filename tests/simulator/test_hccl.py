"""HCCL's collectives, limits and time-outs, through its C ABI."""

import concurrent.futures
import ctypes
import struct
import time

import ml_dtypes
import numpy as np
import pytest
from support.declarations import CONSTANTS
from support.simulator_abi import Refused

SUM, PROD, MAX, MIN = range(4)
INT32, FP32 = CONSTANTS["HCCL_DATA_TYPE_INT32"], CONSTANTS["HCCL_DATA_TYPE_FP32"]
ROWS = np.array([[1, -2, 3, 4], [50, 60, -70, 80]], np.int32)


def refused(status, message):
    return pytest.raises(Refused, match=f"^{CONSTANTS[status]}: .*{message}")


class Rank:
    """A card, its end of a communicator, and the thread that drives it."""

    def __init__(self, card_type, acl, ordinal):
        self.acl, self.ordinal = acl, ordinal
        self.thread = concurrent.futures.ThreadPoolExecutor(1)
        self.card = self.thread.submit(card_type, acl, ordinal).result()

    def join(self, root, rank=None, size=2):
        self.comm = ctypes.c_void_p()
        rank = self.ordinal if rank is None else rank
        self.acl.check(self.acl.HcclCommInitRootInfo(size, root, rank, ctypes.byref(self.comm)))

    def call(self, name, *arguments):
        self.acl.check(getattr(self.acl, name)(*arguments, self.comm, self.card.stream))
        self.card.wait()

    def all_reduce(self, x, type_name="INT32", op=SUM):
        held, dtype = self.card.put(x), CONSTANTS[f"HCCL_DATA_TYPE_{type_name}"]
        self.call("HcclAllReduce", held.address, held.address, x.size, dtype, op)
        return self.card.peek(held, x.dtype)


def on_each(ranks, action):
    return [job.result() for job in [rank.thread.submit(action, rank) for rank in ranks]]


@pytest.fixture
def root(card):
    info = ctypes.create_string_buffer(4108)
    card.acl.check(card.acl.HcclGetRootInfo(info))
    return info


@pytest.fixture
def strangers(card):
    return [Rank(type(card), card.acl, ordinal) for ordinal in range(2)]


@pytest.fixture
def ranks(strangers, root):
    on_each(strangers, lambda rank: rank.join(root))
    return strangers


@pytest.fixture
def hurried(acl, monkeypatch):
    monkeypatch.setenv("HCCL_EXEC_TIMEOUT", "200")
    acl.npusimConfigure(b"hccl_second_ms", b"2")
    yield
    acl.npusimConfigure(b"hccl_second_ms", b"1000")


@pytest.mark.parametrize(
    ("op", "reduce"), [(SUM, np.sum), (PROD, np.prod), (MAX, np.max), (MIN, np.min)]
)
@pytest.mark.parametrize(
    ("name", "dtype"), [("INT8", "i1"), ("INT64", "i8"), ("FP16", "f2"), ("FP32", "f4")]
)
def test_all_reduce(ranks, op, reduce, name, dtype):
    rows = np.random.default_rng(0).integers(-9, 9, (2, 20_001)).astype(dtype)
    for result in on_each(ranks, lambda rank: rank.all_reduce(rows[rank.ordinal], name, op)):
        np.testing.assert_array_equal(result, reduce(rows, axis=0))


def test_nan_loses_in_max(ranks):
    rows = np.array([[np.nan, 1], [2, np.nan]], ml_dtypes.bfloat16)
    results = on_each(ranks, lambda rank: rank.all_reduce(rows[rank.ordinal], "BFP16", MAX))
    assert [list(result) for result in results] == [[2, 1]] * 2


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("HcclReduceScatter", lambda a, b: (a, b, 2, INT32, SUM), ROWS.sum(0).reshape(2, 2)),
        ("HcclAllGather", lambda a, b: (a, b, 4, INT32), [ROWS.ravel()] * 2),
        (
            "HcclAlltoAll",
            lambda a, b: (a, 2, INT32, b, 2, INT32),
            [[1, -2, 50, 60], [3, 4, -70, 80]],
        ),
    ],
)
def test_from_one_buffer_to_another(ranks, name, arguments, expected):
    def run(rank):
        source = rank.card.put(ROWS[rank.ordinal])
        result = rank.card.put(np.zeros(len(expected[0]), np.int32))
        rank.call(name, *arguments(source.address, result.address))
        return rank.card.peek(result, np.int32)

    np.testing.assert_array_equal(on_each(ranks, run), expected)


def test_broadcast(ranks):
    def run(rank):
        held = rank.card.put(ROWS[rank.ordinal])
        rank.call("HcclBroadcast", held.address, 4, INT32, 1)
        return rank.card.peek(held, np.int32)

    np.testing.assert_array_equal(on_each(ranks, run), [ROWS[1]] * 2)


def test_two_ranks_may_both_send_first(ranks):
    def run(rank):
        held = [rank.card.put(ROWS[rank.ordinal]) for _ in range(2)]
        items = [(i, x.address, 4, INT32, 1 - rank.ordinal) for i, x in enumerate(held)]
        rank.call("HcclBatchSendRecv", b"".join(struct.pack("iPQiI", *x) for x in items), 2)
        return rank.card.peek(held[1], np.int32)

    np.testing.assert_array_equal(on_each(ranks, run), ROWS[::-1])


@pytest.mark.parametrize(
    ("name", "op"),
    [("UINT8", MAX), ("UINT32", SUM), ("FP64", SUM), ("INT16", PROD), ("BFP16", PROD)],
)
def test_reductions_that_a_910b_lacks(ranks, name, op):
    with refused("HCCL_E_NOT_SUPPORT", ""):
        on_each(ranks[:1], lambda rank: rank.all_reduce(np.zeros(4), name, op))


def test_ranks_must_agree(ranks):
    with refused("ACL_ERROR_RT_FFTS_PLUS_TIMEOUT", "differ in operation, type or count"):
        on_each(ranks, lambda rank: rank.all_reduce(ROWS[0, rank.ordinal :]))


def waiting(ranks):
    """Leaves a collective of the first rank on its stream, with no partner."""
    on_each(ranks, lambda rank: rank.all_reduce(ROWS[0]))
    (held,) = on_each(ranks[:1], lambda rank: rank.card.put(ROWS[0]))
    arguments = held.address, held.address, 4, INT32, SUM, ranks[0].comm, ranks[0].card.stream
    assert on_each(ranks[:1], lambda rank: rank.acl.HcclAllReduce(*arguments)) == [0]


def test_another_cards_memory_is_a_fault_of_which_the_peer_is_not_told(hurried, ranks):
    (held,) = on_each(ranks[:1], lambda rank: rank.card.put(ROWS[0]))
    arguments = "HcclAllReduce", held.address, held.address, 4, INT32, SUM
    peer, culprit = [rank.thread.submit(rank.call, *arguments) for rank in ranks]
    with refused("ACL_ERROR_RT_AICORE_EXCEPTION", "not on its card"):
        culprit.result()
    with refused("ACL_ERROR_RT_FFTS_PLUS_TIMEOUT", "HCCL_EXEC_TIMEOUT"):
        peer.result()


def test_destroying_communicators_does_not_end_a_collective(hurried, ranks):
    waiting(ranks)
    assert on_each(ranks, lambda rank: rank.acl.HcclCommDestroy(rank.comm)) == [0, 0]
    with refused("ACL_ERROR_RT_FFTS_PLUS_TIMEOUT", "HCCL_EXEC_TIMEOUT"):
        on_each(ranks[:1], lambda rank: rank.card.wait())
    with refused("HCCL_E_PTR", "no such communicator"):
        on_each(ranks[1:], lambda rank: rank.all_reduce(ROWS[0]))


def test_a_collective_outlives_an_abort_until_its_communicator_is_destroyed(ranks):
    def abort(rank):
        acl, block = rank.acl, rank.card.malloc(64)
        acl.check(acl.aclrtStreamAbort(rank.card.stream))
        rank.card.wait()
        return acl.aclrtFree(block), acl.HcclCommDestroy(rank.comm), acl.aclrtFree(block)

    waiting(ranks)
    time.sleep(0.5)  # An abort drops a collective that has not begun.
    assert on_each(ranks[:1], abort) == [(CONSTANTS["ACL_ERROR_INTERNAL_ERROR"], 0, 0)]


def test_the_first_collective_blocks_until_its_communicator_is_destroyed(ranks):
    stuck = ranks[0].thread.submit(ranks[0].all_reduce, ROWS[0])
    assert not concurrent.futures.wait([stuck], 0.2).done
    assert ranks[0].acl.HcclCommDestroy(ranks[0].comm) == 0
    with refused("HCCL_E_RUNTIME", "terminated on request"):
        stuck.result()


def test_a_thread_keeps_its_card(ranks):
    def stray(_):
        ranks[1].acl.aclrtSetDevice(1)
        ranks[1].all_reduce(ROWS[0])

    with refused("HCCL_E_PARA", "this thread on another card"):
        on_each(ranks[:1], stray)


def test_a_card_has_one_root_at_a_time(strangers, root):
    assert strangers[0].acl.HcclGetRootInfo(root) == CONSTANTS["HCCL_E_TCP_CONNECT"]
    on_each(strangers, lambda rank: rank.join(root))


def test_joining_times_out(strangers, root, hurried):
    with refused("HCCL_E_TIMEOUT", "only 1 of 2 ranks"):
        on_each(strangers[:1], lambda rank: rank.join(root))


@pytest.mark.parametrize(
    ("name", "value"), [("CONNECT", "119"), ("CONNECT", "2m"), ("EXEC", "-1"), ("EXEC", "0.5")]
)
def test_time_outs_out_of_range(card, monkeypatch, name, value):
    monkeypatch.setenv(f"HCCL_{name}_TIMEOUT", value)
    with refused("HCCL_E_PARA", f"HCCL_{name}_TIMEOUT is '{value}'"):
        card.acl.check(card.acl.HcclGetRootInfo(ctypes.create_string_buffer(4108)))


def test_each_rank_needs_a_number_of_its_own(strangers, root):
    with refused("HCCL_E_PARA", "a rank and a card of its own"):
        on_each(strangers, lambda rank: rank.join(root, rank=0))


def test_a_root_info_serves_once(ranks, root):
    with refused("HCCL_E_PARA", "has been used"):
        on_each(ranks[:1], lambda rank: rank.join(root))


def test_a_copy_between_cards_needs_peer_access_both_ways(card, fresh_acl):
    fresh_acl.npusimConfigure(b"devices", b"2")
    fresh_acl.aclInit(None)
    origin = type(card)(fresh_acl, 1).put(ROWS[1])
    here = type(card)(fresh_acl, 0)
    to = here.put(ROWS[0])
    for ordinal in (1, 0):
        assert fresh_acl.aclrtMemcpy(to.address, 16, origin.address, 16, 3) == 107000
        fresh_acl.aclrtSetDevice(ordinal)
        fresh_acl.check(fresh_acl.aclrtDeviceEnablePeerAccess(1 - ordinal, 0))
    fresh_acl.check(fresh_acl.aclrtMemcpy(to.address, 16, origin.address, 16, 3))
    np.testing.assert_array_equal(here.peek(to, np.int32), ROWS[1])
