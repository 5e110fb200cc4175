"""Run it with: lodger run -f tenant.yaml -- pytest"""

import json
import os
import subprocess
from pathlib import Path

import pytest

CHART = Path(__file__).parent / "chart"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def install(release, image):
    run("helm", "upgrade", "--install", release, CHART, f"--set=image={image}")


def wait_for(release, field, value):
    run("kubectl", "wait", f"deployment/{release}", f"--for=jsonpath={{.status.{field}}}={value}", "--timeout=30s")


@pytest.fixture(autouse=True)
def only_in_lodger():
    assert "LODGER_TENANT" in os.environ, "these tests change their cluster, so start them with `lodger run`"


def test_a_broken_upgrade_leaves_the_old_pods_serving():
    install("shop", "web:1")
    wait_for("shop", "readyReplicas", 2)

    install("shop", "web:broken")  # A rule in tenant.yaml makes this image crash.
    wait_for("shop", "replicas", 3)

    pods = json.loads(run("kubectl", "get", "pods", "--selector=app=shop", "--output=json"))["items"]
    by_image = {pod["spec"]["containers"][0]["image"]: pod["metadata"]["name"] for pod in pods}
    crashed = "--for=jsonpath={.status.containerStatuses[0].state.waiting.reason}=CrashLoopBackOff"
    run("kubectl", "wait", "pod", by_image["web:broken"], crashed, "--timeout=30s")
    assert run("kubectl", "get", "deployment/shop", "--output=jsonpath={.status.readyReplicas}") == "2"


def test_an_install_survives_throttling():
    tenant = os.environ["LODGER_TENANT"]
    run("lodger", "fault", "add", tenant, "too-many-requests", "--resource=deployments", "--verb=get", "--count=1")

    install("blog", "web:1")

    faults = json.loads(run("lodger", "fault", "log", tenant, "--output=json"))["faults"]
    assert [fault["fault"] for fault in faults] == ["TooManyRequests"]
    wait_for("blog", "readyReplicas", 2)
