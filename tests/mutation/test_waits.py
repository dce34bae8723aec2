import runpy
from pathlib import Path

waits = runpy.run_path(str(Path(__file__).with_name("waits.py")))

CUDA = """void kernel() {
  if (leads) full[i].wait(parity);  // __syncwarp();
  __syncwarp();
  for (int k = 0; k < 4; ++k) { use(k); }
  __syncwarp();
}"""


def test_a_switch_drops_a_wait_or_puts_it_after_the_next_work():
    source, mutants = waits["cuda_schemata"]("a.cuh", CUDA, 5)
    assert [(each.name, each.number) for each in mutants] == [
        ("drop a.cuh: full[i].wait(parity)", 5),
        ("delay a.cuh: full[i].wait(parity)", 6),
        ("drop a.cuh: __syncwarp()", 7),
        ("delay a.cuh: __syncwarp()", 8),
        ("drop a.cuh: __syncwarp() #2", 9),
    ]
    lines = source.split("#line 1\n")[1].split("\n")
    assert lines[1].startswith("  if (leads) { if (!is_planted(5) && !is_planted(6)) full[i].wait(parity); }")
    assert "{ use(k); } if (leads) { if (is_planted(6)) full[i].wait(parity); }" in lines[3]


def test_the_mutants_of_gluon():
    source = "def kernel():\n    mbarrier.wait(full, 0)\n    use()\n    sums = warpgroup_mma_wait(0, (sums,))\n"
    assert [each.source.split("\n    ")[1:] for each in waits["gluon_mutants"]("a.py", source)] == [
        ["pass", "use()", "sums = warpgroup_mma_wait(0, (sums,))\n"],
        ["use()", "mbarrier.wait(full, 0)", "sums = warpgroup_mma_wait(0, (sums,))\n"],
        ["mbarrier.wait(full, 0)", "use()", "sums = warpgroup_mma_wait(7, (sums,))\n"],
    ]
