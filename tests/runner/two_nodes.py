"""A two-node Ray cluster on loopback. Prints its address; a line on stdin kills the second node."""

import sys

from ray.cluster_utils import Cluster

from zicato.runner.ray.cluster import without_dashboard


def add_node(cluster, name):
    options = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
    return cluster.add_node(env_vars={"NODE": name}, include_dashboard=False, **options)


cluster = Cluster()
try:
    with without_dashboard():
        add_node(cluster, "first")
    second = add_node(cluster, "second")
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(second, allow_graceful=False)
finally:
    cluster.shutdown()
