# The public names. Type checkers read this file, and lazy-loader makes `__all__` from it.
from .advise.accuracy import accuracy as accuracy
from .advise.bandwidth.derivation import derive_bandwidth as derive_bandwidth
from .advise.bandwidth.sizing import bandwidth as bandwidth
from .advise.calibration.calibrate import calibrate as calibrate
from .advise.checks.audit import Audit as Audit
from .advise.checks.audit import check as check
from .advise.verify.checklist import verify as verify
from .errors import InputError as InputError
from .errors import NoPlanError as NoPlanError
from .importers.cluster.merge import ImportedCluster as ImportedCluster
from .importers.cluster.merge import import_cluster as import_cluster
from .importers.files.cluster import load_cluster as load_cluster
from .importers.files.job import load_job as load_job
from .importers.huggingface.model import import_model as import_model
from .planner.evaluate import evaluate as evaluate
from .planner.place import place as place
from .planner.plan import Plan as Plan
from .planner.replan import replan as replan
from .planner.solve import solve as solve
from .spec.accuracy import Accuracy as Accuracy
from .spec.calibration import Calibration as Calibration
from .spec.cluster import Cluster as Cluster
from .spec.derivation import Derivation as Derivation
from .spec.estimate import Estimate as Estimate
from .spec.finding import Finding as Finding
from .spec.job import Job as Job
from .spec.layout import Layout as Layout
from .spec.model import ImportedModel as ImportedModel
from .spec.model import Model as Model
from .spec.pins import Pins as Pins
from .spec.profile import Profile as Profile
from .spec.sizing import Sizing as Sizing
from .spec.training import Training as Training
from .spec.verification import Verification as Verification

__all__: list[str]
