"""A run, ready to be priced: its job and layout, packed on a non-blocking fabric."""

import functools
from typing import Any, NamedTuple

from placer.advise.run_notes import with_noted_settings
from placer.advise.run_settings import job_of, layout_of
from placer.cost.estimate import estimate
from placer.errors import InputError
from placer.fabric.job_traffic import JobTraffic, segment_nodes
from placer.fabric.network import Network
from placer.fabric.routes import Routes
from placer.importers.files.cluster import load_cluster
from placer.importers.files.profiles import load_profile, profile_names
from placer.importers.files.runs import Run
from placer.search.layout.space import divisors
from placer.spec.cluster import Cluster, NvLinkDomain
from placer.spec.estimate import Estimate
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.trainers import cost_model

FABRIC_KINDS = {
    "ib": "infiniband",
    "infiniband": "infiniband",
    "omnipath": "infiniband",
    "roce": "roce",
    "efa": "roce",
    "slingshot": "roce",
    "ethernet": "ethernet",
}
"""Other RDMA fabrics are priced as the nearest kind."""


class Case(NamedTuple):
    job: Job
    layout: Layout
    cluster: Cluster
    routes: Routes

    def predict(self, profile: Profile | None = None) -> Estimate:
        """`profile` stands in for the cluster's, with other constants."""
        cost = cost_model(self.job, profile or self.cluster.profile, self.cluster.fabric)
        return estimate(cost, cost.workload(self.layout), self.routes)

    def step_s(self, profile: Profile) -> float:
        """For the fits, which need none of the rest of an estimate."""
        cost = cost_model(self.job, profile, self.cluster.fabric)
        work = cost.workload(self.layout)
        return work.compute_s + work.bubble_s + cost.all_exposed_s(work, self.routes)


def case_of(run: Run) -> Case:
    run = with_noted_settings(run)
    job = job_of(run)
    layout = layout_of(run, job)
    profile = profile_for(
        run.gpu, run.gpus_per_node if run.gpus > (run.gpus_per_node or 0) else None
    )
    nodes, part = divmod(run.gpus, profile.gpus_per_node)
    if nodes and part:
        raise InputError(f"{run.gpus} GPUs are not whole nodes of {profile.gpus_per_node}")
    if lacks_precision(profile, job):
        raise InputError(f"{profile.gpu.name} cannot run {run.precision}")
    network = packed_network(profile, max(nodes, 1), run.fabric, run.nics_per_node, run.nic_gbps)
    if network.has_racks:
        network = Network(_in_whole_racks(network.cluster, segment_nodes(layout, network)))
    routes = JobTraffic(job.model, layout, network).routes(network.usable)
    return _sized_to_fit(Case(job, layout, network.cluster, routes), run)


def lacks_precision(profile: Profile, job: Job) -> bool:
    """By the data sheet alone, since other frameworks than Megatron ran some runs."""
    peaks, training = profile.gpu.peak_tflops, job.training
    narrow = peaks.fp4 if training.precision == "nvfp4" else peaks.fp8
    return training.quantized and narrow is None


def _sized_to_fit(case: Case, run: Run) -> Case:
    """Choose the unpublished settings that `sized_to_fit` names, by our own memory estimate.

    No other input depends on a prediction. These runs' `fits` verdicts are no independent test.
    """
    unknown = run.sized_to_fit or ()
    if "optimizer_dtype" in unknown and run.optimizer_dtype is None and not case.predict().fits:
        case = case._replace(job=job_of(run.model_copy(update={"optimizer_dtype": "bf16"})))
    # With no pipeline to fill, people run the largest micro-batch that fits.
    if "micro_batch" in unknown and run.pp == 1:
        for factor in reversed(divisors(case.layout.microbatches(run.global_batch))):
            layout = case.layout.model_copy(update={"micro_batch": run.micro_batch * factor})
            if (larger := case._replace(layout=layout)).predict().fits:
                return larger
    return case


@functools.cache
def profile_for(gpu: str, gpus_per_node: int | None = None) -> Profile:
    """The profile for a `gpu` cell: h100, a100-40gb, gb200, or a profile's own name."""
    short = gpu.removesuffix("-80gb")
    names = [n for n in (gpu, f"hgx-{short}", f"{short}-nvl72") if n in profile_names()]
    if not names:
        raise InputError(
            f"gpu: no profile is known for {gpu}; use one of {', '.join(profile_names())}"
        )
    profile = load_profile(names[0])
    return profile.model_copy(update={"gpus_per_node": gpus_per_node or profile.gpus_per_node})


_NETWORKS: dict[object, Network] = {}


def packed_network(
    profile: Profile, nodes: int, fabric: str, nics: int | None, nic_gbps: float | None
) -> Network:
    """Blank figures are the profile's."""
    key = (profile.name, profile.gpus_per_node, nodes, fabric, nics, nic_gbps)
    if key not in _NETWORKS:
        given: dict[str, Any] = {
            "kind": FABRIC_KINDS.get(fabric),
            "nics_per_node": nics,
            "nic_speed": nic_gbps and f"{nic_gbps} Gb/s",
            "sharp": False,
        }
        stated = {name: value for name, value in given.items() if value is not None}
        _NETWORKS[key] = Network(
            load_cluster({"profile": profile, "nodes": nodes, "fabric": stated})
        )
    return _NETWORKS[key]


def _in_whole_racks(cluster: Cluster, segment: int) -> Cluster:
    """People leave a rack's last trays idle so that their job tiles the racks evenly."""
    nodes, most = cluster.nodes, cluster.profile.nvlink.domain_nodes
    sizes = range(most // segment * segment, 0, -segment)
    size = next((n for n in sizes if len(nodes) % n == 0 and 2 * n > most), sizes[0])
    racks = [
        NvLinkDomain(name=f"rack{i}", nodes=nodes[i : i + size]) for i in range(0, len(nodes), size)
    ]
    return cluster.model_copy(update={"nvlink_domains": tuple(racks)})
