"""Small plans to launch, and clusters that are wired in awkward ways."""

from pathlib import Path

import placer
from placer.emit.writing import write_texts
from placer.planner.plan import launch_files

TINY = {"layers": 8, "hidden": 1024, "ffn_hidden": 4096, "heads": 16, "vocab": 32000}


def switches(**below):
    """A leaf is given its hostlist, and a higher switch the list of its children."""
    return [
        {"name": name, "nodes" if isinstance(under, str) else "switches": under}
        for name, under in below.items()
    ]


def racks(**nodes):
    return [{"name": name, "nodes": hostlist} for name, hostlist in nodes.items()]


# Neighbours by name are not neighbours by wire, so that Slurm's own order is a wrong one.
INTERLEAVED = {
    "profile": "hgx-h100",
    "nodes": "n[1-8]",
    "fabric": {"switches": switches(even="n[2,4,6,8]", odd="n[1,3,5,7]", top=["even", "odd"])},
}
INTERLEAVED_RACKS = {
    "profile": "gb200-nvl72",
    "nodes": "n[1-8]",
    "nvlink_domains": racks(even="n[2,4,6,8]", odd="n[1,3,5,7]"),
}
UNEVEN_THREE_TIERS = {
    "profile": "hgx-h100",
    "nodes": "n[1-8]",
    "exclude": "n3",
    "fabric": {
        "switches": switches(
            a="n[1-3]", b="n[4,8]", c="n[5-6]", d="n7",
            pod1=["a", "c"], pod2=["b"], core=["pod1", "pod2", "d"],
        )
    },
}  # fmt: skip


def plan_on(cluster, hosts, *, launch=None, model=TINY, **layout):
    training = {"seq_len": 2048, "global_batch": 576}
    job = {"model": model, "training": training, "launch": launch or {}}
    return placer.evaluate(job, cluster, layout, hosts=hosts)


def write(plan, folder):
    """`Plan.write` without the report, which is slow to draw."""
    return write_texts(launch_files(plan), folder, is_ours=lambda _: True)


def sbatch_options(script):
    """The lines that sbatch would read, and any further down that only look like them."""
    lines = script.split("\n")
    return [line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")]


def fake_megatron(root: Path, minor):
    """A checkout of Megatron Core 0.`minor`, which fails if it is imported."""
    (root / "megatron/core").mkdir(parents=True)
    (root / "megatron/core/__init__.py").write_text("raise SystemExit('imported')\n")
    (root / "megatron/core/package_info.py").write_text(f"MAJOR = 0\nMINOR = {minor}\nPATCH = 2\n")
    return root


def fake_sysfs(root: Path, hcas=(), gpus=(), nics=()):
    for name in hcas:
        (root / "class/infiniband" / name).mkdir(parents=True)
    for bus_ids, pci_class in ((gpus, "0x030200"), (nics, "0x020700")):
        for bus_id in bus_ids:
            (root / "bus/pci/devices" / bus_id).mkdir(parents=True)
            (root / "bus/pci/devices" / bus_id / "class").write_text(f"{pci_class}\n")
    return root
