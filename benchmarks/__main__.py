"""Times lazyred beside its peers. Every result is checked against float64 first."""

import argparse
import json
from pathlib import Path

import torch

import lazyred
from benchmarks import limits, measure, quantiles, scans, startup, workloads

WORKLOADS = workloads.WORKLOADS | quantiles.WORKLOADS | scans.WORKLOADS
ON_GPU_ONLY = workloads.ON_GPU_ONLY


def main():
    known = [*WORKLOADS, *ON_GPU_ONLY, "startup"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(known)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER")
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"unknown workloads: {', '.join(unknown)}")

    torch.set_num_threads(lazyred.get_num_threads())
    machine = limits.measure(arguments.device)
    print(machine)
    usual = [name for name in known if arguments.device == "cuda" or name not in ON_GPU_ONLY]
    results, missed = {}, []
    for name in arguments.names or usual:
        if name == "startup":
            met = startup.run(arguments.device)
        else:
            workload = (WORKLOADS | ON_GPU_ONLY)[name](arguments.device)
            for peer in arguments.without:
                workload.contenders.pop(peer, None)
            results[workload.name], met = measure.run(workload, arguments.device, machine)
        missed += [] if met else [name]
    print(f"\nGoals missed: {', '.join(missed) or 'none'}")
    if arguments.json:
        arguments.json.write_text(
            json.dumps({"machine": str(machine), "seconds": results}, indent=1)
        )


if __name__ == "__main__":
    main()
