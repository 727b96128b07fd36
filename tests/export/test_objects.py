"""Object files inside C programs."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import nn, ops
from lumigrad._executors.native import objects
from tests.export.helpers import assert_close, exported, needs_compiler, normal

pytestmark = needs_compiler

TWO_THREADS = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"
#include "slope.h"

static float x[2][MODEL_INPUT0_SIZE], y[2][MODEL_OUTPUT0_SIZE], dx[2][SLOPE_OUTPUT0_SIZE];

static void *work(void *number) {
    size_t i = (size_t)number;
    void *scratch = malloc(MODEL_SCRATCH_BYTES + SLOPE_SCRATCH_BYTES);
    float again[MODEL_OUTPUT0_SIZE];
    if (model(x[i], y[i], scratch)) exit(1);
    for (int repeat = 0; repeat < 2000; repeat++)
        if (slope(x[i], dx[i], scratch) || model(x[i], again, scratch)
            || memcmp(again, y[i], sizeof again)) exit(2);
    return scratch;
}

int main(void) {
    pthread_t threads[2];
    if (fread(x, sizeof x, 1, stdin) != 1) return 3;
    for (size_t i = 0; i < 2; i++) pthread_create(threads + i, NULL, work, (void *)i);
    for (size_t i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    fwrite(y, sizeof y, 1, stdout);
    fwrite(dx, sizeof dx, 1, stdout);
}
"""
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def test_two_objects_in_one_program_on_two_threads(tmp_path):
    model = nn.Chain(nn.Recurrence(nn.LSTMCell(4, 8)), nn.Dense(8, 2))
    f, x = nn.Stateful(model, *lg.setup(model, rng=0)), normal(2, 3, 5, 4)
    functions = {"model": lambda x: model(x, f.params, f.state)[0]}
    functions["slope"] = lg.grad(lambda x: np.sum(functions["model"](x) ** 2))
    for name, function in functions.items():
        lg.export(function, x[0], tmp_path / f"{name}.o")
    (tmp_path / "main.c").write_text(TWO_THREADS)
    command = ["cc", *STRICT, "-pthread", "main.c", "model.o", "slope.o", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    run = subprocess.run(tmp_path / "a.out", input=x.tobytes(), capture_output=True, check=True)
    expected = [function(row).ravel() for function in functions.values() for row in x]
    assert_close([np.frombuffer(run.stdout, np.float32)], np.concatenate(expected))

    code = (tmp_path / "slope.o").read_bytes()
    assert set(objects.undefined_symbols(code)) <= {"memcpy", "memset"}
    if code.startswith(b"\x7fELF"):
        writable = 1
        assert not [section for section in objects.elf_sections(code) if section.flags & writable]


@pytest.mark.parametrize("cpu", [None, "native"])
def test_row_blocks_and_packed_products(cpu, tmp_path):
    model = nn.Chain(nn.Dense(300, 270, ops.gelu), nn.Dense(270, 3))
    (params, state), x = lg.setup(model, rng=0), normal(1001, 300)
    f = lg.value_and_grad(lambda p, x: np.mean(model(x, p, state)[0] ** 2))
    assert_close(exported(f, (params, x), tmp_path / "model.o", cpu=cpu)(params, x), f(params, x))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 registers")
@pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")
@pytest.mark.parametrize(("cpu", "used"), [(None, "x"), ("haswell", "y"), ("x86-64-v4", "z")])
def test_cpu_decides_the_instructions(cpu, used, tmp_path):
    lg.export(np.tanh, normal(64), tmp_path / "model.o", cpu=cpu)
    listing = subprocess.check_output(["objdump", "-d", tmp_path / "model.o"], text=True)
    assert max(letter for letter in "xyz" if f"%{letter}mm" in listing) == used


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("my-model.v2", "my_model_v2"),
        ("2d", "model_2d"),
        ("int", "int_model"),
        ("main", "main_model"),
        ("exp", "exp_model"),
        ("size_t", "size_t_model"),
        ("INT32_MAX", "INT32_MAX_model"),
        ("signbit", "signbit_model"),
        ("模型", "model"),
        ("a(); #b", "a_b"),
    ],
)
def test_any_file_name_gives_a_valid_header(stem, name, tmp_path):
    x = {"*/ key": normal(2)}
    model = exported(lambda x: x["*/ key"] > 0, x, tmp_path / f"{stem}.o")
    assert f"int {name}(const float *input0, bool *output0, void *scratch);" in model.header
    assert_close(model(x), x["*/ key"] > 0)
    source = "#include <math.h>\n#include <stdlib.h>\n" + model.header
    subprocess.run(["cc", *STRICT, "-fsyntax-only", "-xc", "-"], input=source.encode(), check=True)


def test_an_object_is_not_replaced_without_its_header(tmp_path):
    (tmp_path / "model.o").write_bytes(b"earlier")
    (tmp_path / "model.h").mkdir()
    with pytest.raises(OSError, match=r"nothing was written.*model\.h"):
        lg.export(np.sin, normal(2), tmp_path / "model.o")
    assert sorted(os.listdir(tmp_path)) == ["model.h", "model.o"]
    assert (tmp_path / "model.o").read_bytes() == b"earlier"


def test_only_an_exported_header_is_replaced(tmp_path):
    (tmp_path / "solver.h").write_text("int solve(void);")
    with pytest.raises(ValueError, match=r"would replace .*solver\.h"):
        lg.export(np.sin, normal(2), tmp_path / "solver.o")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["int solve(void);"]
    for size in (2, 5):
        lg.export(np.sin, normal(size), tmp_path / "model.o")
    assert "MODEL_INPUT0_SIZE 5" in (tmp_path / "model.h").read_text()


def test_the_example_calls_its_surrogate(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "surrogate.py"
    command = [sys.executable, script, "--quick", "--output", tmp_path]
    lines = subprocess.check_output(command, text=True).splitlines()
    found = {line.split(":")[0]: float(line.split()[-1]) for line in lines if ": angle" in line}
    assert found["C"] == pytest.approx(found["Exact"], abs=0.02)
    if shutil.which("gfortran"):
        assert found["Fortran"] == pytest.approx(found["C"], abs=1e-6)


def test_another_librarys_function_is_refused_with_advice_that_can_be_followed(tmp_path):
    from sklearn.preprocessing import normalize

    with pytest.raises(lg.TraceError, match=r"the function given to lumigrad\.export") as caught:
        lg.export(normalize, np.ones((1, 2)), tmp_path / "f.o")
    assert "opaque" not in str(caught.value)
