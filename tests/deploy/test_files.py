"""Each file in deploy/ passes its own validator, and they agree with one another."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from stream_outlier.config import load_config
from tests.servers import require

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


def passes(program, *arguments):
    done = subprocess.run(
        [require(program), *arguments], cwd=DEPLOY, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "command",
    [
        "promtool check config prometheus/prometheus.yml",
        "promtool test rules prometheus/rules_test.yml",
        "amtool check-config alertmanager/alertmanager.yml",
        "kubernetes-validate --strict kubernetes/stream-outlier.yaml",
    ],
)
def test_validator(command):
    passes(*command.split())


def test_every_rule_is_seen_to_fire_in_its_unit_tests():
    groups = yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"]
    tests = yaml.safe_load((DEPLOY / "prometheus/rules_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"] if "exp_alerts" in case]
    rules = {rule["alert"] for group in groups for rule in group["rules"]}
    assert {case["alertname"] for case in cases} == rules


def test_the_compose_stack_is_valid_and_private():
    services = json.loads(passes("docker-compose", "config", "--format=json"))["services"].values()
    mounts = [each for service in services for each in service["volumes"] if each["type"] == "bind"]
    assert all(Path(mount["source"]).exists() for mount in mounts)
    ports = [port for service in services for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_the_systemd_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "stream-outlier.service"
    text = (DEPLOY / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/stream-outlier/bin/stream-outlier", sys.executable))
    assert passes("systemd-analyze", "verify", "--recursive-errors=no", unit) == ""
    passes("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_image_is_built_from_files_that_reach_the_build():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", DOCKERFILE, re.MULTILINE)
    sources = {source for copy in copies for source in copy.split()}
    assert sources == {line[1:] for line in lines if line.startswith("!")}
    assert [source for source in sources if not (ROOT / source).exists()] == []


def test_the_shipped_configs_are_valid_in_the_image(tmp_path, monkeypatch):
    for name, value in re.findall(r"\b([A-Z]+_(?:DIRECTORY|LISTEN))=(\S+)", DOCKERFILE):
        monkeypatch.setenv(name, value)
    config_map, *_ = yaml.safe_load_all((DEPLOY / "kubernetes/stream-outlier.yaml").read_text())
    (tmp_path / "pipeline.yaml").write_text(config_map["data"]["pipeline.yaml"])
    for path in (DEPLOY / "pumps.yaml", tmp_path / "pipeline.yaml"):
        config = load_config(path)
        assert config.metrics.address[1] == 9310
        assert config.state.dir.parent == Path("/var/lib/stream-outlier")


def test_the_script_that_compiles_kernels_runs_every_scorer():
    printed = passes(sys.executable, "compile_kernels.py").split()
    assert {"gaussian", "knn", "lof", "mahalanobis"} <= set(printed)
