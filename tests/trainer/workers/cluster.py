"""Two real Ray nodes that keep to the loopback. A line on standard input kills the second."""

import inspect
import sys

# Without the first, Ray finds its own address by way of a public DNS server's.
ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_health_check_period_ms": "500",  # so that a dead node is soon given up
}


def main():
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with no dashboard and no statistics, this server asks the clouds' metadata services
    # where it runs, and reports that statistics are off. Actors have no need of it.
    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *_, **__: None
    node = {"node_ip_address": "127.0.0.1", "num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}}
    node |= {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
    has_tokens = "enable_token_auth" in inspect.signature(Cluster).parameters  # from Ray 2.61
    cluster = Cluster(enable_token_auth=False) if has_tokens else Cluster()
    try:
        cluster.add_node(**node)
        second = cluster.add_node(**node)
        print("address", cluster.address, flush=True)
        if sys.stdin.readline():
            cluster.remove_node(second, allow_graceful=False)
            sys.stdin.read()
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
