"""Choose Megatron parallelism degrees and rank placement for a Slurm cluster.

Names are imported on first use, so that a command pays only for what it calls.
"""

import importlib
from typing import TYPE_CHECKING, Any

from placer.errors import InputError, NoPlanError

if TYPE_CHECKING:
    from placer.advise.accuracy import accuracy
    from placer.advise.bandwidth.derivation import derive_bandwidth
    from placer.advise.bandwidth.sizing import bandwidth
    from placer.advise.calibration.calibrate import calibrate
    from placer.advise.checks.audit import Audit, check
    from placer.advise.verify.checklist import verify
    from placer.importers.cluster.merge import ImportedCluster, import_cluster
    from placer.importers.files.cluster import load_cluster
    from placer.importers.files.job import load_job
    from placer.importers.huggingface.model import import_model
    from placer.planner.evaluate import evaluate
    from placer.planner.place import place
    from placer.planner.plan import Plan
    from placer.planner.replan import replan
    from placer.planner.solve import solve
    from placer.spec.accuracy import Accuracy
    from placer.spec.calibration import Calibration
    from placer.spec.cluster import Cluster
    from placer.spec.derivation import Derivation
    from placer.spec.estimate import Estimate
    from placer.spec.finding import Finding
    from placer.spec.job import Job
    from placer.spec.layout import Layout
    from placer.spec.model import ImportedModel, Model
    from placer.spec.pins import Pins
    from placer.spec.profile import Profile
    from placer.spec.sizing import Sizing
    from placer.spec.training import Training
    from placer.spec.verification import Verification

_HOMES = {
    "Accuracy": "spec.accuracy",
    "Audit": "advise.checks.audit",
    "Calibration": "spec.calibration",
    "Cluster": "spec.cluster",
    "Derivation": "spec.derivation",
    "Estimate": "spec.estimate",
    "Finding": "spec.finding",
    "ImportedCluster": "importers.cluster.merge",
    "ImportedModel": "spec.model",
    "Job": "spec.job",
    "Layout": "spec.layout",
    "Model": "spec.model",
    "Pins": "spec.pins",
    "Plan": "planner.plan",
    "Profile": "spec.profile",
    "Sizing": "spec.sizing",
    "Training": "spec.training",
    "Verification": "spec.verification",
    "accuracy": "advise.accuracy",
    "bandwidth": "advise.bandwidth.sizing",
    "calibrate": "advise.calibration.calibrate",
    "check": "advise.checks.audit",
    "derive_bandwidth": "advise.bandwidth.derivation",
    "evaluate": "planner.evaluate",
    "import_cluster": "importers.cluster.merge",
    "import_model": "importers.huggingface.model",
    "load_cluster": "importers.files.cluster",
    "load_job": "importers.files.job",
    "place": "planner.place",
    "replan": "planner.replan",
    "solve": "planner.solve",
    "verify": "advise.verify.checklist",
}

__all__ = [
    "Accuracy",
    "Audit",
    "Calibration",
    "Cluster",
    "Derivation",
    "Estimate",
    "Finding",
    "ImportedCluster",
    "ImportedModel",
    "InputError",
    "Job",
    "Layout",
    "Model",
    "NoPlanError",
    "Pins",
    "Plan",
    "Profile",
    "Sizing",
    "Training",
    "Verification",
    "accuracy",
    "bandwidth",
    "calibrate",
    "check",
    "derive_bandwidth",
    "evaluate",
    "import_cluster",
    "import_model",
    "load_cluster",
    "load_job",
    "place",
    "replan",
    "solve",
    "verify",
]


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'placer' has no attribute {name!r}")
        return getattr(importlib.import_module(f"placer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
