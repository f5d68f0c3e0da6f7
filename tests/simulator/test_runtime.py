"""The rules of CANN's runtime, with the vendor's status codes."""

import concurrent.futures
import ctypes
import dataclasses
import struct

import numpy as np
import pytest
from support.simulator_abi import Refused

from xla_lowering.codegen.llvm.machine import compile_object

TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3
ONES = np.ones(16, np.float32)


def refused(status, message=""):
    return pytest.raises(Refused, match=f"^{status}: .*{message}")


def test_initialisation(fresh_acl):
    acl = fresh_acl
    statuses = acl.aclrtSetDevice(0), acl.aclInit(None), acl.aclInit(None), acl.aclrtSetDevice(1)
    assert statuses == (100001, 0, 100002, 107001)


@pytest.mark.parametrize(
    ("visible", "count"),
    [
        ("1", 1),
        ("0,2,3", 3),
        ("1, 2,3", 1),
        ("1,3,8,2", 2),
        ("2,1", 0),
        ("1,1", 0),
        ("", 0),
        ("x", 0),
    ],
)
def test_visible_devices(fresh_acl, monkeypatch, visible, count):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", visible)
    fresh_acl.npusimConfigure(b"devices", b"4")
    found = ctypes.c_uint32()
    status = fresh_acl.aclrtGetDeviceCount(ctypes.byref(found))
    assert (status, found.value) == (0 if count else 207004, count)


def test_a_context_belongs_to_a_thread(card):
    with concurrent.futures.ThreadPoolExecutor(1) as thread, refused(107002):
        thread.submit(card.malloc, 64).result()


def test_a_stream_belongs_to_a_context(card):
    card.acl.aclrtSetDevice(1)
    with refused(107003):
        card.wait()


def test_memory_belongs_to_a_card(card):
    card.acl.aclrtSetDevice(1)
    foreign = card.put(ONES)
    card.acl.aclrtSetDevice(0)
    with refused(507015, "not in this card's memory"):
        card.call("aclnnNeg", foreign, ONES)


@pytest.mark.parametrize(("nbytes", "status"), [(0, 100000), (1 << 28, 207001)])
def test_bad_allocations(card, nbytes, status):
    with refused(status):
        card.malloc(nbytes)


@pytest.mark.parametrize(
    ("nbytes", "taken"), [(480, 512), (481, 1024), ((2 << 20) - 32, 2 << 20), (2 << 20, 4 << 20)]
)
def test_an_allocation_is_padded_and_then_rounded_to_pages(card, nbytes, taken):
    before, after, total = (ctypes.c_size_t() for _ in range(3))
    card.acl.aclrtGetMemInfo(1, ctypes.byref(before), ctypes.byref(total))
    card.malloc(nbytes)
    card.acl.aclrtGetMemInfo(1, ctypes.byref(after), ctypes.byref(total))
    assert before.value - after.value == taken


def queue_a_fault(card):
    x = card.put(ONES)
    card.queue("aclnnNeg", x, dataclasses.replace(x, address=x.address + 64))


def test_by_default_a_stream_goes_on_after_a_fault_and_events_hide_it(card):
    x, event = card.put(ONES), card.new("aclrtCreateEventExWithFlag", 2)
    queue_a_fault(card)
    card.queue("aclnnNeg", x, x)
    card.acl.aclrtRecordEvent(event, card.stream)
    assert (card.acl.aclrtSynchronizeEvent(event), card.peek(x, np.float32)[0]) == (0, -1)
    assert [card.acl.aclrtSynchronizeStream(card.stream) for _ in range(2)] == [507015, 0]


def test_stopping_on_failure_ends_the_whole_context_and_no_other(card):
    acl, x, outside = card.acl, card.put(ONES), card.stream
    card.new("aclrtCreateContext", 0)
    card.stream, sibling = card.new("aclrtCreateStream"), card.new("aclrtCreateStream")
    acl.check(acl.aclrtSetStreamFailureMode(sibling, 1))
    earlier = card.new("aclrtCreateEventExWithFlag", 2)
    acl.check(acl.aclrtRecordEvent(earlier, card.stream))
    queue_a_fault(card)
    waits = acl.aclrtSynchronizeStream(card.stream), acl.aclrtSynchronizeEvent(earlier)
    assert (*waits, acl.aclrtRecordEvent(earlier, sibling)) == (507015,) * 3
    assert card.peek(x, np.float32)[0] == 1
    acl.aclrtSetDevice(0)
    card.stream = outside
    assert card.call("aclnnNeg", ONES, ONES)[0][0] == -1


def test_an_abort_drops_tasks_and_completes_their_events(slow_card):
    card = slow_card
    x, event = card.put(ONES), card.new("aclrtCreateEventExWithFlag", 2)
    card.queue("aclnnNeg", x, x)
    card.acl.aclrtRecordEvent(event, card.stream)
    assert (card.acl.aclrtStreamAbort(card.stream), card.acl.aclrtSynchronizeEvent(event)) == (0, 0)
    assert card.peek(x, np.float32)[0] == 1


def test_fresh_memory_is_not_zero(card):
    fresh = dataclasses.replace(card.put(ONES), address=card.malloc(64))
    assert np.isnan(card.peek(fresh, np.float32)).all()


def test_a_block_is_freed_once(card):
    address = card.malloc(64)
    assert [card.acl.aclrtFree(address) for _ in range(2)] == [0, 107000]


@pytest.mark.parametrize(
    ("shift", "nbytes", "kind", "status"),
    [(0, 256, ON_DEVICE, 0), (32, 64, ON_DEVICE, 107008), (64, 256, ON_DEVICE, 107000),
     (0, 64, TO_HOST, 107000), (0, 64, TO_DEVICE, 107000), (0, 0, ON_DEVICE, 107000)],
)  # fmt: skip
def test_copies(card, shift, nbytes, kind, status):
    to, source = card.malloc(256) + shift, card.malloc(256)
    assert card.acl.aclrtMemcpyAsync(to, nbytes, source, nbytes, kind, card.stream) == status


def test_work_is_asynchronous_and_a_plain_copy_does_not_wait(slow_card):
    card = slow_card
    x, out, event = card.put(ONES), card.put(ONES), card.new("aclrtCreateEventExWithFlag", 2)
    card.queue("aclnnNeg", x, out)
    card.acl.aclrtRecordEvent(event, card.stream)
    complete = ctypes.c_int(-1)
    card.acl.aclrtQueryEventStatus(event, ctypes.byref(complete))
    assert (complete.value, card.peek(out, np.float32)[0]) == (0, 1)
    assert card.acl.aclrtSynchronizeEvent(event) == 0
    assert card.peek(out, np.float32)[0] == -1


def test_a_copy_to_pinned_memory_does_not_wait(slow_card):
    card = slow_card
    x, pinned = card.put(ONES), card.new("aclrtMallocHost", 64)
    assert card.acl.aclrtMemcpyAsync(pinned, 64, x.address, 64, TO_HOST, card.stream) == 0
    assert ctypes.c_float.from_address(pinned).value != 1
    card.wait()
    assert ctypes.c_float.from_address(pinned).value == 1


def test_saturation_applies_to_later_streams_only(card):
    arguments = np.float16([1, 0, -1]), np.float16([0, 0, 0]), np.float16([7, 7, 7])
    card.acl.aclrtSetDeviceSatMode(0)
    later = card.new("aclrtCreateStream")
    np.testing.assert_array_equal(card.call("aclnnDiv", *arguments), [[np.inf, np.nan, -np.inf]])
    card.acl.aclrtSetDeviceSatMode(1)
    card.stream = later
    np.testing.assert_array_equal(card.call("aclnnDiv", *arguments), [[65504, 0, -65504]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"address": x.address + 4, "dims": [8]}, "not 32-byte aligned"),
        (lambda x: {"address": x.address + 64, "dims": [8]}, "not in this card's memory"),
        (lambda x: {"offset": 4, "dims": [8], "storage": [16]}, "overlaps"),
    ],
)
def test_a_misplaced_output_faults_when_the_kernel_runs(card, change, message):
    x = card.put(ONES)
    card.queue("aclnnNeg", dataclasses.replace(x, dims=[8]), dataclasses.replace(x, **change(x)))
    with refused(507015, message):
        card.wait()


def test_the_workspace_is_checked(card):
    strided = dataclasses.replace(card.put(ONES), dims=[8], strides=[2], storage=[16])
    size, executor = card.acl.prepare("aclnnNeg", strided, card.put(ONES[:8]))
    with refused(161002, "workspace"):
        card.launch("aclnnNeg", size - 1, executor)


@pytest.mark.parametrize(("size", "status"), [(400_000, 561000), (400_001, 0)])
def test_a_small_copy_cannot_be_repeated(card, size, status):
    to, source = (card.put(np.zeros(size, np.uint8)) for _ in range(2))
    _, executor = card.acl.prepare("aclnnInplaceCopy", to, source)
    assert card.acl.aclSetAclOpExecutorRepeatable(executor) == status


# Each part writes the count of parts to its own element of the first array.
MARKS_ITS_PART = """
define void @kernel(ptr %arguments, i64 %part, i64 %parts) nounwind {
  %slot = getelementptr ptr, ptr %arguments, i64 3
  %array = load ptr, ptr %slot
  %element = getelementptr i64, ptr %array, i64 %part
  store i64 %parts, ptr %element
  ret void
}
"""


def load_kernel(card, text=MARKS_ITS_PART):
    acl, binary, kernel = card.acl, ctypes.c_void_p(), ctypes.c_void_p()
    image = compile_object(text, optimises=False)
    acl.check(acl.aclrtBinaryLoadFromData(image, len(image), None, ctypes.byref(binary)))
    acl.check(acl.aclrtBinaryGetFunction(binary, b"kernel", ctypes.byref(kernel)))
    return kernel


def launch_in_two_blocks(card, kernel, **changes):
    """Returns the array of four numbers that the kernel is given."""
    marks = card.put(np.zeros(4, np.int64))
    fields = {"ffts": card.new("aclrtGetHardwareSyncAddr"), "lock": 0, "workspace": 0}
    fields |= {"array": marks.address, "x": 2, "y": 1, "z": 1, **changes}
    packed = struct.pack("<4Q3i4x", *fields.values())
    launch = kernel, 2, card.stream, None, packed, len(packed), None, 0
    card.acl.check(card.acl.aclrtLaunchKernelWithHostArgs(*launch))
    card.wait()
    return card.peek(marks, np.int64).tolist()


def test_a_kernel_may_choose_its_parts(card):
    assert launch_in_two_blocks(card, load_kernel(card)) == [2, 2, 0, 0]
    in_three = MARKS_ITS_PART + "define i64 @kernel_parts() nounwind { ret i64 3 }"
    assert launch_in_two_blocks(card, load_kernel(card, in_three)) == [3, 3, 3, 0]


@pytest.mark.parametrize(
    ("field", "value", "complaint"),
    [
        ("ffts", 0, "ffts address"),
        ("lock", 64, "not on its card"),
        ("workspace", 64, "not on its card"),
        ("array", 0, "not on its card"),
        ("x", 1, "grid"),
        ("z", 0, "grid"),
    ],
)
def test_wrong_packed_arguments_are_a_fault(card, field, value, complaint):
    with refused(507015, complaint):
        launch_in_two_blocks(card, load_kernel(card), **{field: value})


def test_a_kernel_and_an_ffts_address_belong_to_a_card(card):
    card.acl.aclrtSetDevice(1)
    foreign_kernel, foreign_address = load_kernel(card), card.new("aclrtGetHardwareSyncAddr")
    card.acl.aclrtSetDevice(0)
    with refused(107000, "another card"):
        launch_in_two_blocks(card, foreign_kernel)
    with refused(507015, "ffts address"):
        launch_in_two_blocks(card, load_kernel(card), ffts=foreign_address)


@pytest.mark.parametrize("image", [b"", b"\x7fELF" + bytes(60), bytes(4096)])
def test_a_bad_kernel_binary(card, image):
    binary = ctypes.c_void_p()
    with refused(107000, "bad kernel binary"):
        card.acl.check(
            card.acl.aclrtBinaryLoadFromData(image, len(image), None, ctypes.byref(binary))
        )
