import os
import subprocess
import sys

HEADER = "from twin.models.jit import kernel\n"


def python(code, folder, **variables):
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, env=os.environ | variables)


def test_an_edit_to_a_callee_is_not_hidden_by_the_cache(tmp_path):
    (tmp_path / "caller.py").write_text(
        f"{HEADER}from callee import inner\n@kernel\ndef outer(): return inner()"
    )
    for value in (1, 22):
        (tmp_path / "callee.py").write_text(f"{HEADER}@kernel\ndef inner(): return {value}")
        python(f"import caller; assert caller.outer() == {value}", tmp_path)


PLUGIN = f"""{HEADER}from typing import NamedTuple
class State(NamedTuple):
    value: int
@kernel
def step(state): return state.value
"""
USE = """
from twin.models.jit import generated
drive = generated("def drive(states): return step(states[0])", "drive", {"step": plugin.step})
assert drive((plugin.State(3),)) == plugin.step(plugin.State(3)) == 3
"""


def test_a_plugin_runs_from_a_second_folder_and_when_imported_by_name(tmp_path):
    by_path = (
        "from twin.scenario.kinds import import_user_module as load; plugin = load('plugin.py', 'plugins')"
    )
    for name, importing in (("first", by_path), ("second", by_path), ("third", "import plugin")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "plugin.py").write_text(PLUGIN)
        python(importing + USE, tmp_path / name)


def test_the_cache_is_used_and_a_truncated_entry_is_compiled_again(tmp_path):
    (tmp_path / "double.py").write_text(f"{HEADER}@kernel\ndef twice(x): return 2 * x")
    call = "from double import twice; assert twice(4) == 8; assert len(twice.stats.cache_hits) == {}"
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    python(call.format(0), tmp_path, **cache)
    (entry,) = tmp_path.rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:200])
    python(call.format(0), tmp_path, **cache)
    python(call.format(1) + "; import sys; assert 'scipy.linalg' not in sys.modules", tmp_path, **cache)


def test_a_kernel_runs_where_no_cache_can_be_kept(tmp_path):
    (tmp_path / "double.py").write_text(f"{HEADER}@kernel\ndef twice(x): return 2 * x")
    no_folder = str(tmp_path / "double.py")
    python(
        "from double import twice; assert twice(4) == 8", tmp_path, XDG_CACHE_HOME=no_folder, HOME=no_folder
    )
