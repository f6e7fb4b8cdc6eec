from tests.helpers.sites import ibnetdiscover, imported, leaves, rail_cables, says, tiers

TWO_TO_ONE = [("gpu[01-04]", 2), ("gpu[01-08]", 1), ("gpu[05-08]", 2)]


def test_rail_leaves_merge_with_their_downlinks_over_their_uplinks(tmp_path):
    cluster = imported(tmp_path, ibnetdiscover(rail_cables(hosts=4, uplinks=2))).cluster
    assert tiers(cluster) == TWO_TO_ONE
    fabric = cluster.fabric
    assert (fabric.nics_per_node, fabric.nic_speed_gbps, fabric.rail_optimized) == (2, 400, True)


def test_ratios_go_by_capacity_and_not_by_cables(tmp_path):
    cables = [(a, b, "2xHDR" if " " in b else "4xHDR") for a, b, _ in rail_cables(hosts=6)]
    cluster = imported(tmp_path, ibnetdiscover(cables)).cluster
    assert (cluster.fabric.nic_speed_gbps, tiers(cluster)[0]) == (100, ("gpu[01-06]", 1.5))


def test_a_third_tier_has_its_own_ratio_which_a_storage_leaf_does_not_change(tmp_path):
    cables = [*rail_cables(groups=4, hosts=2, spines=lambda g: (f"a{g // 2}", f"b{g // 2}"))]
    cables += [(spine, "core", "4xNDR") for spine in ("a0", "b0", "a1", "b1")]
    cables += [("st", "a0", "4xNDR"), ("st", "b0", "4xNDR"), ("st", "oss1 mlx5_0", "4xNDR")]
    found = dict(tiers(imported(tmp_path, ibnetdiscover(cables)).cluster))
    assert (found["gpu[01-02]"], found["gpu[01-04]"], found["gpu[05-08]"]) == (1, 4, 4)


def test_storage_and_management_are_left_out(tmp_path):
    cables = [*rail_cables(), ("st", "sa", "4xNDR"), ("sa", "ufm01 mlx5_0", "4xNDR")]
    cables += [("st", f"gpu{host:02d} mlx5_9", "4xNDR") for host in range(1, 9)]
    cables += [("st", f"lustre1 mlx5_{port}", "4xNDR") for port in range(2)]
    cables += [("l0r0", "Mellanox Technologies Aggregation Node", "4xNDR")]
    cables += [("l0r0", "box7 HCA-1", "4xHDR")]
    result = imported(tmp_path, ibnetdiscover(cables))
    assert (tiers(result.cluster), result.cluster.fabric.nics_per_node) == (TWO_TO_ONE, 2)
    assert says(result.warnings, "left out box7,lustre1,ufm01")


def test_a_missing_a_slow_and_a_stray_cable_are_named_and_split_no_group(tmp_path):
    cables = [cable for cable in rail_cables(rails=4) if cable[1] != "gpu02 mlx5_3"]
    cables = [(a, b, "4xHDR" if b == "gpu03 mlx5_0" else speed) for a, b, speed in cables]
    cables = [("l1r0" if b == "gpu04 mlx5_0" else a, b, speed) for a, b, speed in cables]
    result = imported(tmp_path, ibnetdiscover(cables))
    assert leaves(result.cluster) == ["gpu[01-04]", "gpu[05-08]"]
    assert result.mapping["degraded"] == [
        {"nodes": "gpu02", "nics_per_node": 3},
        {"nodes": "gpu03", "nic_speed": "200 Gb/s"},
    ]
    assert says(result.warnings, "check the cables of gpu04:")


def test_nodes_whose_links_share_a_leaf_have_no_rails(tmp_path):
    cables = [(a[:2], b, speed) for a, b, speed in rail_cables()]
    assert not imported(tmp_path, ibnetdiscover(cables)).cluster.fabric.rail_optimized


def test_slurm_names_the_nodes_and_places_one_whose_adapters_are_unnamed(tmp_path):
    text = ibnetdiscover(rail_cables()).replace("gpu06 mlx5", "MT4129 ConnectX7 ")
    slurm = "SwitchName=a Nodes=GPU[01-04]\nSwitchName=b Nodes=GPU[05-08]\n"
    cluster = imported(tmp_path, text.replace(" mlx5", ".example.org mlx5"), slurm).cluster
    assert tiers(cluster) == [(nodes.upper(), ratio) for nodes, ratio in TWO_TO_ONE]
    assert says(cluster.assumed, "does not show GPU06")
