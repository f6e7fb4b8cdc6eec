"""Which profile the files point to."""

import re
from typing import NamedTuple

from placer.importers.captures.nvidia_smi import ListedGpu
from placer.importers.cluster.board import Board
from placer.importers.files.profiles import load_profile, profile_names
from placer.spec.profile import Profile
from placer.spec.units import shown

DEFAULT_PROFILE = "hgx-h100"
RACK_PROFILE = "gb200-nvl72"

_PROFILES = {
    "a100": "hgx-a100",
    "h100": "hgx-h100",
    "h200": "hgx-h200",
    "b200": "hgx-b200",
    "b300": "hgx-b300",
    "gb200": "gb200-nvl72",
    "gb300": "gb300-nvl72",
}
_FAMILY = re.compile(rf"(?:(?<![a-z])|(?<=dgx)|(?<=hgx)|(?<=gpu))({'|'.join(_PROFILES)})(?!\d)")
_BY_DEVICE_ID = {  # From the PCI ID Repository, vendor 10de.
    "20b0": "A100 SXM4 40GB",
    "20b2": "A100 SXM4 80GB",
    "2330": "H100 SXM5 80GB",
    "2335": "H200 SXM 141GB",
    "2901": "B200",
    "2941": "GB200",
    "3182": "B300",
    "31c2": "GB300",
}
_BY_CAPABILITY = {80: "a100", 90: "h100", 100: "b200", 103: "b300"}


class Guess(NamedTuple):
    profile: str
    doubt: str | None = None
    """Why it is only assumed, as the start of a sentence."""


def family(text: str) -> str | None:
    """`h100` for `NVIDIA H100 80GB HBM3`, if there is a profile for that GPU."""
    return found[1] if (found := _FAMILY.search(text.lower())) else None


def gpu_name(listed: tuple[ListedGpu, ...], boards: list[Board]) -> str:
    """The GPU's name as a node's own files give it; empty if they do not."""
    names = [gpu.name for gpu in listed] + [_BY_DEVICE_ID.get(b.gpu_device_id, "") for b in boards]
    return next(filter(None, names), "")


def guess_profile(name: str, boards: list[Board], gpus: int | None, has_racks: bool) -> Guess:
    """A profile, from the GPU's name if there is one, else from what else a node shows."""
    if product := _product(boards, family(name)):
        return Guess(product.name, None if name else f"The bus IDs are those of {product.name}")
    if known := family(name):
        return _by_name(name, known)
    if name:
        return Guess(DEFAULT_PROFILE, f"No profile has the GPU {shown(name)}")
    for board in boards:
        capability = board.compute_capability
        if known := _BY_CAPABILITY.get(capability or 0):
            profile = _PROFILES.get(f"g{known}" if board.arm else known, _PROFILES[known])
            return Guess(profile, f"The GPUs show only their compute capability, {capability}")
        if capability:
            return Guess(DEFAULT_PROFILE, f"No profile has a GPU of capability {capability}")
        if board.nvlinks == 12 or board.pcie_generation == 4:
            return Guess(_PROFILES["a100"], "No file names the GPU, but its links are an A100's")
        if len(board.gpus) == 4 and (board.nvlinks == 18 or board.arm):
            return Guess(RACK_PROFILE, "No file names the GPU, but the node is like an NVL72 tray")
    if has_racks and gpus in (None, 4):
        return Guess(RACK_PROFILE, "No file names the GPU, but the blocks are like NVL72 racks")
    return Guess(DEFAULT_PROFILE, "No file names the GPU")


def _by_name(name: str, known: str) -> Guess:
    profile, name = _PROFILES[known], name.lower()
    if known == "a100" and re.search(r"40(?!\d)", name):
        profile = "hgx-a100-40gb"
    if re.search(r"pcie|nvl(?!ink|\d)", name):
        return Guess(profile, f"{shown(name)} is a PCIe card, slower than any profile's {known}")
    if profile == "hgx-a100" and "80" not in name:
        return Guess(profile, "No file says whether the A100 has 40 or 80 GB")
    return Guess(profile)


def _product(boards: list[Board], known: str | None) -> Profile | None:
    """The shipped profile of the very product that has these bus IDs."""
    if not (boards := [board for board in boards if board.bus_ids]):
        return None
    for profile in map(load_profile, profile_names()):
        product = profile.host.product
        if product and product.nic_bus_ids and known in (None, family(profile.gpu.name)):
            for board in boards:
                gpus = {gpu.bus_id for gpu in board.gpus}
                if board.bus_ids >= set(product.nic_bus_ids) and gpus <= set(product.gpu_bus_ids):
                    return profile
    return None
