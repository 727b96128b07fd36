"""A wheel holds the whole package, and works away from the checkout."""

import os
import subprocess
import sys
import zipfile

from tests.project.test_documentation import BLOCK, ROOT

# It follows the README's first example, which trains `ts`.
EXPORT = """
import lumigrad, onnxruntime
ts.export(x[:1], "model.o")
ts.export(x[:1], "model.onnx")
(served,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input0": x.astype("float32")})
np.testing.assert_allclose(served, ts.predict(x), atol=1e-4)
assert history.loss[-1] < history.loss[0] / 10
print(lumigrad.__file__)
"""


def run(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_wheel_trains_the_first_example_and_exports_it(tmp_path):
    run("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    (path,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(site)
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    source = ROOT / "src"
    expected = {file.relative_to(source).as_posix() for file in source.rglob("*.py")}
    assert packed == expected | {"lumigrad/py.typed"}

    example = BLOCK.search((ROOT / "README.md").read_text(encoding="utf-8"))[1]
    script = tmp_path / "example.py"
    script.write_text(example + EXPORT, encoding="utf-8")
    output = run(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert output.splitlines()[-1] == str(site / "lumigrad" / "__init__.py")
    assert "int model(const float *input0," in (tmp_path / "model.h").read_text()
    assert b"model" in (tmp_path / "model.o").read_bytes()
