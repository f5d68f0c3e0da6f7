"""The processes of a job run the same kernels, whatever each would choose if it were alone.

Each has one card. The lengths of the arrays choose the kernels' flaws: see flawed_compiler.sh.
"""

import pytest
from flawed_cann import WITHOUT_THE_EXTRA, cann, settings_for
from support.jobs import run_processes

PROLOGUE = """
import pickle, sys, warnings, jax_npu
from jax.experimental import serialize_executable
from jax_npu._src import jax_internals, serialization
from jax_npu._src.trials import process

job = jax_internals.current_job()
f = jax.jit(lambda x: abs(x) * 3 - 1)
ones = lambda n: np.ones(n, "float32")
signal = lambda name: job.put(name, "now")

def wait(name):
    assert job.wait_for(name, 100)

def show(compiled):
    '''Prints whether the program has a fused kernel, which has this symbol.'''
    stored = compiled.runtime_executable().serialize()
    sections = serialization.unpack(stored[stored.index(serialization.MAGIC):])
    print(json.dumps(b"kernel" in sections["program"]), flush=True)

def judge(objection):
    '''This process's trials end so, at once.'''
    process.run = lambda *_: objection
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return cann(tmp_path_factory.mktemp("jobs") / "cann")


@pytest.fixture
def run_job(tmp_path):
    def run(code, homes):
        """Each process has a cache of its own, which is empty."""
        code = WITHOUT_THE_EXTRA + PROLOGUE + code.replace("\n        ", "\n")
        caches = [tmp_path / f"cache{run.count}-{i}" for i in range(len(homes))]
        run.count += 1
        return run_processes(code, list(map(settings_for, homes, caches)))

    run.count = 0
    return run


def test_the_first_decision_holds_for_all(run_job, home):
    code = """
        judge(["", "is slower", ""][me])
        compile = lambda n: show(f.lower(ones(n)).compile())
        # Each comes first to one program, and to the others' only once they are done.
        compile(90 + me), signal(f"done {me}")
        for other in (me + 1) % 3, (me + 2) % 3:
            wait(f"done {other}"), compile(90 + other)
        # These race, in opposite orders, and process 2 never compiles them.
        if me < 2:
            for n in range(80, 86)[:: 1 - 2 * me]:
                compile(n)
        # A program on the cards of two processes, which the one that would refuse comes to last.
        if me > 0:
            rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[1:], "x"), jax.P("x"))
            x = jax.make_array_from_callback((140,), rows, ones(140).__getitem__)
            me == 2 or wait("sharded")
            show(f.lower(x).compile()), signal("sharded")
            print(f(x).sum())
    """
    first, second, third = run_job(code, [home] * 3)
    assert first[:3] == [True, False, True]
    assert second[:3] == [False, True, True]
    assert third[:3] == [True, True, False]
    assert first[3:9] == second[3:9][::-1]
    assert second[9:] == third[3:] == [True, 280]


def test_a_cold_process_does_not_keep_a_warm_one_waiting(run_job, home):
    code = """
        from jax_npu._src import trials
        from xla_lowering.codegen.bisheng.bishengir import Bishengir
        jax.devices()
        if me == 0:
            judge("")
            f.lower(ones(100)).compile(), signal("decided")
            wait("in a trial")
            show(f.lower(ones(108)).compile())
        else:
            wait("decided")
            # Its trial of this kernel would never end.
            trials._GRACE, process._KERNEL_PATIENCE, run = 0, 1e6, process._Worker.run
            process._Worker.run = lambda *args: (signal("in a trial"), run(*args))[1]
            show(f.lower(ones(108)).compile())
            Bishengir.compile = process.run = None  # It needs neither for a kernel that is decided.
        show(f.lower(ones(100)).compile())
        print(f(ones(100))[0].item())
    """
    assert run_job(code, [home] * 2) == [[True, True, 2]] * 2


def test_a_process_dies_in_a_trial(run_job, home):
    code = """
        jax.devices()
        if me == 1:
            process.run = lambda *_: (signal("in a trial"), os._exit(0))
        else:
            judge(""), wait("in a trial")
        show(f.lower(ones(100)).compile())
        os._exit(0)
    """
    assert run_job(code, [home] * 2) == [[True], []]


def test_none_fuses_if_one_lacks_the_compiler(run_job, home, tmp_path):
    code = """
        judge("")
        with warnings.catch_warnings(record=True) as caught:
            jax.devices()
        show(f.lower(ones(100)).compile())
        print(json.dumps([str(caught[0].message), str(jax_npu.explain(f, ones(100)))]))
    """
    for fused, (warning, report) in run_job(code, [home, cann(tmp_path / "bare", tools=[])]):
        assert not fused
        assert "fusion auto, but process 1 has" in warning and warning.endswith("fusion off")
        assert "nothing is fused: process 0 has" in report


def test_programs_of_an_earlier_job(run_job, home, tmp_path):
    """Only process 0 has them, since JAX lets no other write to its cache."""
    start = f"""
        jax.config.update("jax_compilation_cache_dir", f"{tmp_path}/jax{{me}}")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compile = lambda n: show(f.lower(ones(n)).compile())
        stored = "{tmp_path}/stored"
        jax.devices()
    """.rstrip()
    earlier = """
        if me == 0:
            judge(""), compile(90), compile(91)
            with open(stored, "wb") as file:
                pickle.dump(serialize_executable.serialize(f.lower(ones(92)).compile()), file)
    """
    later = """
        judge("is slower")
        if me == 0:
            compile(90), signal("loaded"), wait("refused"), compile(91)
            with open(stored, "rb") as file:
                own = {"execution_devices": jax.local_devices()}
                show(serialize_executable.deserialize_and_load(*pickle.load(file), **own))
        else:
            wait("loaded"), compile(90), compile(91), compile(92), signal("refused")
    """
    assert run_job(start + earlier, [home] * 2) == [[True, True], []]
    assert run_job(start + later, [home] * 2) == [[True, False, False]] * 2
